"""The message that a container leaves in its `terminationMessagePath`."""

from __future__ import annotations

import os
from pathlib import Path, PurePosixPath

from nodekit._host import Host
from nodekit.runtime._cri.schema import Message

_PATH = "io.kubernetes.container.terminationMessagePath"
_KUBELET = "/var/lib/kubelet"
_LIMIT_BYTES = 4096


def read_termination_message(status: Message, host: Host) -> str:
    """Return the end of the file, or nothing if it cannot be read from here."""
    inside = status.annotations.get(_PATH)
    mount = next((each for each in status.mounts if each.container_path == inside), None)
    if mount is None:
        return ""
    path = _locate(PurePosixPath(mount.host_path), host)
    try:
        # A pod with the kubelet's directory mounted could leave a link or a pipe there.
        if path.is_symlink() or not path.is_file():
            return ""
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _LIMIT_BYTES, 0))
            return file.read(_LIMIT_BYTES).decode(errors="replace")
    except OSError:
        return ""


def _locate(path: PurePosixPath, host: Host) -> Path:
    if path.is_relative_to(_KUBELET):
        return host.kubelet / path.relative_to(_KUBELET)
    return host.root / str(path).lstrip("/")
