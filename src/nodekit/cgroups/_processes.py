"""The processes in a cgroup."""

from __future__ import annotations

from collections.abc import Iterator

from nodekit._errors import expected
from nodekit._support import kernel
from nodekit.cgroups._mounts import Mounts


def subtree(directory: str) -> Iterator[str]:
    """Yield a cgroup's directory and those below it, children first."""
    for name in kernel.subdirectories(directory):
        yield from subtree(f"{directory}/{name}")
    yield directory


def processes_in(directory: str) -> list[int]:
    """Return the pids in a directory's subtree. Those of another pid namespace show as 0."""
    files = (f"{each}/cgroup.procs" for each in subtree(directory))
    return [pid for file in files for pid in kernel.read(file, _parse_pids) or ()]


def processes_under(mounts: Mounts, path: str) -> list[int]:
    """Return the pids in a cgroup and below it."""
    return processes_in(mounts.by_controller.get("memory", mounts.managed[0]) + path)


def _parse_pids(text: str) -> list[int]:
    try:
        return [int(word) for word in text.split()]
    except ValueError:
        raise expected("one process id a line", text) from None
