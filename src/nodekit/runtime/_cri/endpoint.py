"""Finding a runtime's socket."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from nodekit._errors import expected
from nodekit._host import Host
from nodekit.runtime._errors import RuntimeCallError

# containerd is last because Docker brings one too, with CRI turned off. `var/run` is not tried:
# it is an absolute link, which would lead out of a mounted host.
_USUAL = (
    "run/k3s/containerd/containerd.sock",
    "run/crio/crio.sock",
    "run/cri-dockerd.sock",
    "run/containerd/containerd.sock",
)


def parse_endpoint(endpoint: str | os.PathLike[str]) -> Path:
    path = os.fspath(endpoint).removeprefix("unix://")
    if not path or "://" in path:
        what = "a socket's path, such as 'unix:///run/containerd/containerd.sock'"
        raise expected(what, endpoint, code="invalid-endpoint")
    return Path(path).absolute()


def find_socket(host: Host) -> Path:
    tried = []
    for path in (host.root / name for name in _USUAL):
        try:
            if stat.S_ISSOCK(path.stat().st_mode):
                return path.absolute()
            tried.append(f"{path} (not a socket)")
        except FileNotFoundError:
            tried.append(str(path))
        except OSError as error:
            tried.append(f"{path} ({error.strerror})")
    message = f"found no container runtime; give its endpoint. Tried {', '.join(tried)}"
    raise RuntimeCallError(message, code="no-runtime")
