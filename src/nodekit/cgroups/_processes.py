"""The processes in a cgroup."""

from __future__ import annotations

import os

from nodekit._errors import expected
from nodekit._support import kernel
from nodekit.cgroups._mounts import Mounts


def subtree(directory: str) -> list[str]:
    """Return a cgroup's directory and those below it, children first."""
    found = []
    for name in _children(directory):
        found += subtree(f"{directory}/{name}")
    return [*found, directory]


def _children(directory: str) -> list[str]:
    """A directory has two links and one for each child, which saves a look at 60 files."""
    try:
        count = os.stat(directory).st_nlink - 2
    except OSError:
        count = -1
    if count == 0:
        return []
    # A runtime names a cgroup by a 64-digit id, which is longer than any file of the kernel's.
    likely = [name for name in kernel.list_directory(directory) if len(name) >= 64]
    return likely if len(likely) == count else kernel.subdirectories(directory)


def processes_in(directory: str) -> list[int]:
    """Return the pids in a directory's subtree. Those of another pid namespace show as 0."""
    pids: list[int] = []
    for each in subtree(directory):
        words = (kernel.read_bytes(f"{each}/cgroup.procs") or b"").split()
        try:
            pids += map(int, words)
        except ValueError:
            error = expected("one process id a line", b" ".join(words).decode(errors="replace"))
            raise error.within(f"{each}/cgroup.procs") from None
    return pids


def processes_under(mounts: Mounts, path: str) -> list[int]:
    """Return the pids in a cgroup and below it."""
    return processes_in(mounts.by_controller.get("memory", mounts.managed[0]) + path)
