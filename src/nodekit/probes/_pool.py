"""Threads that exist only while there is work."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable

from nodekit.probes._result import Probe


class Pool:
    """Gives each probe a thread, up to a limit, and queues the rest in order.

    Unlike a `ThreadPoolExecutor`, it needs no closing, and a stuck job cannot block the exit.
    """

    def __init__(self, work: Callable[[Probe], None], max_threads: int) -> None:
        self._work, self._max_threads = work, max_threads
        self._changed = threading.Condition()
        self._queue: deque[Probe] = deque()
        self._threads = 0

    def submit(self, probe: Probe) -> None:
        """Raises `RuntimeError` if the system has no thread to give."""
        with self._changed:
            if self._threads >= self._max_threads:
                self._queue.append(probe)
                return
            self._threads += 1
        try:
            threading.Thread(
                target=self._drain, args=(probe,), name="nodekit-probe", daemon=True
            ).start()
        except RuntimeError:
            self._retire()
            raise

    def join(self, timeout: float | None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._threads, timeout)

    def _drain(self, probe: Probe) -> None:
        while True:
            self._work(probe)
            with self._changed:
                if not self._queue:
                    return self._retire()
                probe = self._queue.popleft()

    def _retire(self) -> None:
        with self._changed:
            self._threads -= 1
            self._changed.notify_all()
