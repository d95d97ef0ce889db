"""Watches the listings of a polling loop."""

from __future__ import annotations

import threading
import time
from contextlib import AbstractContextManager

from nodekit._clock import Clock
from nodekit._duration import Duration, DurationLike
from nodekit._errors import describe_error, expected
from nodekit.pleg._verdict import HealthVerdict


class RelistHealth:
    """Tracks whether a polling loop has listed successfully within `threshold`.

    Any thread may use it, and `check()` never waits for a listing.

    >>> health = RelistHealth(threshold="3m")
    >>> with health.relisting():
    ...     pods = []
    >>> health.check().healthy
    True

    Raises:
        ParseError: If `threshold` is not a positive duration.
    """

    def __init__(self, *, threshold: DurationLike = "3m", clock: Clock = time) -> None:
        self._threshold = Duration(threshold)
        if self._threshold.nanos <= 0:
            raise expected("a threshold above zero, such as '3m'", threshold)
        self._clock = clock
        self._lock = threading.Lock()
        self._running: list[float] = []  # Start times.
        self._relist_time: float | None = None
        self._latency: Duration | None = None
        self._failures = 0
        self._last_error: str | None = None

    @property
    def threshold(self) -> Duration:
        """How long without a successful listing is unhealthy."""
        return self._threshold

    def relisting(self) -> AbstractContextManager[None, None]:
        """Return a context manager to put around one listing, in sync or async code.

        The listing fails if the block raises or is cancelled. The exception passes through.
        """
        return _Listing(self)

    def check(self) -> HealthVerdict:
        """Return the verdict as of now."""
        with self._lock:
            now = self._clock.monotonic()
            return HealthVerdict(
                threshold=self._threshold,
                elapsed=None if self._relist_time is None else time_between(self._relist_time, now),
                latency=self._latency,
                running_for=time_between(min(self._running), now) if self._running else None,
                failures=self._failures,
                last_error=self._last_error,
            )

    def _begin(self) -> float:
        with self._lock:
            started = self._clock.monotonic()
            self._running.append(started)
            return started

    def _end(self, started: float, error: str | None) -> None:
        with self._lock:
            self._running.remove(started)
            self._latency = time_between(started, self._clock.monotonic())
            self._last_error = error
            self._failures = 0 if error is None else self._failures + 1
            # Listings may overlap, and a slow one that ends last holds the older news.
            if error is None and (self._relist_time is None or started > self._relist_time):
                self._relist_time = started


class _Listing:
    # Not @contextmanager: that also works as a decorator, and on an `async def` it would
    # record a success before the listing had run.

    def __init__(self, health: RelistHealth) -> None:
        self._health = health
        self._starts: list[float] = []

    def __enter__(self) -> None:
        self._starts.append(self._health._begin())

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._health._end(self._starts.pop(), None if error is None else describe_error(error))


def time_between(start: float, end: float) -> Duration:
    """Round to microseconds, so that float error cannot carry a time past the threshold."""
    return Duration(round(end - start, 6))
