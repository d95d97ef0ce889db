"""Finding a container's log in `/var/log/pods/NAMESPACE_POD_UID/CONTAINER/RESTARTS.log`.

Names are compared with what the directories list, and never joined to a path, so no name
leads anywhere else.
"""

from __future__ import annotations

import os
import re
from pathlib import Path

from nodekit._errors import HostError, quote
from nodekit._host import HostLike, as_host

_RUN = re.compile(r"([0-9]+)\.log(?:\..+)?")


def find_log(
    namespace: str,
    pod: str,
    container: str | None = None,
    *,
    previous: bool = False,
    host: HostLike = "/",
) -> Path:
    """Return the log file of a container's latest run, or of the run before it.

    `container` can be left out if the pod has only one.

    Raises:
        HostError: With the code `log-not-found`, `container-required` or `log-unreadable`.
    """
    root = as_host(host).root
    try:
        pod_directory = _find_pod(root / "var/log/pods", namespace, pod)
        path = _find_run(_find_container(pod_directory, container), previous=previous)
        # With Docker it is a link, whose absolute target is a path on the host.
        if path.is_symlink() and (target := path.readlink()).is_absolute():
            return root / os.path.normpath(target).lstrip("/")
    except OSError as error:
        code = "log-not-found" if isinstance(error, FileNotFoundError) else "log-unreadable"
        raise HostError(str(error.strerror), code=code, where=[str(error.filename)]) from error
    return path


def _find_pod(logs: Path, namespace: str, pod: str) -> Path:
    found = [path for path in _directories(logs) if path.name.split("_")[:-1] == [namespace, pod]]
    if not found:
        raise _missing(logs, f"no logs of a pod {quote(f'{namespace}/{pod}')}")
    # A pod that was recreated under its name has a directory for each UID.
    return max(found, key=lambda path: (path.stat().st_mtime_ns, path.name))


def _find_container(pod: Path, name: str | None) -> Path:
    containers = {path.name: path for path in _directories(pod)}
    choices = ", ".join(sorted(containers))
    if not containers:
        raise _missing(pod, "no container of this pod has started")
    if name is None and len(containers) > 1:
        message = f"name one of the pod's containers: {choices}"
        raise HostError(message, code="container-required", where=[str(pod)])
    if name is None:
        (name,) = containers
    if name not in containers:
        raise _missing(pod, f"no logs of a container {quote(name)}; the pod has {choices}")
    return containers[name]


def _find_run(container: Path, *, previous: bool) -> Path:
    matches = (_RUN.fullmatch(path.name) for path in container.iterdir())
    runs = sorted({int(match[1]) for match in matches if match})
    if not runs:
        raise _missing(container, "the container has no log file")
    if previous and len(runs) == 1:
        raise _missing(container, "the container has no log of a previous run")
    return container / f"{runs[-2 if previous else -1]}.log"


def _directories(parent: Path) -> list[Path]:
    with os.scandir(parent) as entries:
        return [Path(entry) for entry in entries if entry.is_dir(follow_symlinks=False)]


def _missing(directory: Path, message: str) -> HostError:
    return HostError(message, code="log-not-found", where=[str(directory)])
