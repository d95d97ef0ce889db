"""Where a node's files are."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TypeAlias

import attrs


@attrs.frozen(init=False)
class Host:
    """The places that nodekit reads: a live node, a DaemonSet's mounts or a recording.

    Building one touches no file. An override is used as given, not joined to the root.

    >>> Host("/host").cgroup.as_posix()
    '/host/sys/fs/cgroup'
    >>> Host(sys="/mnt/sys").cgroup.as_posix()
    '/mnt/sys/fs/cgroup'
    """

    root: Path
    proc: Path
    sys: Path
    cgroup: Path
    kubelet: Path

    def __init__(
        self,
        root: str | os.PathLike[str] = "/",
        *,
        proc: str | os.PathLike[str] | None = None,
        sys: str | os.PathLike[str] | None = None,
        cgroup: str | os.PathLike[str] | None = None,
        kubelet: str | os.PathLike[str] | None = None,
    ) -> None:
        sys = Path(sys or Path(root, "sys"))
        self.__attrs_init__(
            root=Path(root),
            proc=Path(proc or Path(root, "proc")),
            sys=sys,
            cgroup=Path(cgroup or sys / "fs/cgroup"),
            kubelet=Path(kubelet or Path(root, "var/lib/kubelet")),
        )

    def as_seen_inside(self, path: Path) -> Path:
        """Return one of this host's paths as the host itself knows it, if it is under `root`."""
        return "/" / path.relative_to(self.root) if path.is_relative_to(self.root) else path

    @property
    def page_size(self) -> int:
        """The size of a memory page. A copy of a host does not say, and gets the usual 4096."""
        return os.sysconf("SC_PAGE_SIZE") if self.is_live else 4096

    @property
    def is_live(self) -> bool:
        """Whether `proc` is a running kernel's, and not a copy of its files."""
        return (self.proc / "self").is_symlink() and os.path.ismount(self.proc)


HostLike: TypeAlias = Host | str | os.PathLike[str]


def as_host(host: HostLike) -> Host:
    """Accept a host's root directory in place of a `Host`."""
    return host if isinstance(host, Host) else Host(host)
