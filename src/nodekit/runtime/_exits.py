"""Waking a loop when a process exits."""

from __future__ import annotations

import contextlib
import os
import select
import threading


class ExitWakeup:
    """Readable once a watched process has exited. Linux only."""

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._pidfds: dict[str, int] = {}
        self._lock = threading.Lock()

    def watch(self, key: str, pid: int) -> None:
        """If the kernel refuses, polling finds the exit. A reused pid only costs a relist."""
        with self._lock, contextlib.suppress(OSError):
            if not self._epoll.closed and key not in self._pidfds:
                self._pidfds[key] = os.pidfd_open(pid)
                self._epoll.register(self._pidfds[key], select.EPOLLIN | select.EPOLLONESHOT)

    def forget(self, key: str) -> None:
        with self._lock:
            if key in self._pidfds:
                os.close(self._pidfds.pop(key))

    def fileno(self) -> int:
        return self._epoll.fileno()

    def drain(self) -> None:
        self._epoll.poll(0)

    def close(self) -> None:
        with self._lock:
            self._epoll.close()
            while self._pidfds:
                os.close(self._pidfds.popitem()[1])
