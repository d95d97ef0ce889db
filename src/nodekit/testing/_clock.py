"""A clock for tests."""

from __future__ import annotations

import threading
from datetime import datetime, timedelta, timezone

from nodekit._duration import Duration, DurationLike
from nodekit._errors import expected

_START = datetime(2025, 1, 1, tzinfo=timezone.utc)


class FakeClock:
    """A clock that stands still until something sleeps on it. Threads may share one.

    Pass it as `clock=`, and its method `wall_time` as `wall_clock=`.

    >>> clock = FakeClock()
    >>> clock.sleep("1m30s")
    >>> clock.now, clock.wall_time().isoformat()
    (90.0, '2025-01-01T00:01:30+00:00')

    Args:
        now: The first monotonic reading, in seconds.
        wall_time: The time of day at that moment.
    """

    def __init__(self, now: float = 0.0, *, wall_time: datetime = _START) -> None:
        self.now = now
        """The monotonic reading, to pass as `now=`."""
        self._lock = threading.Lock()
        self.set_wall_time(wall_time)

    def __repr__(self) -> str:
        return f"FakeClock({self.now!r})"

    def monotonic(self) -> float:
        """Return `now`."""
        return self.now

    def sleep(self, seconds: DurationLike, /) -> None:
        """Move both readings on, and return at once."""
        length = seconds if isinstance(seconds, int | float) else Duration(seconds).seconds
        if not 0 <= length < float("inf"):
            raise expected("a finite, non-negative length of time", seconds)
        with self._lock:
            self.now += length

    def wall_time(self) -> datetime:
        """Return the time of day."""
        wall_time, set_at = self._anchor
        return wall_time + timedelta(seconds=self.now - set_at)

    def set_wall_time(self, wall_time: datetime) -> None:
        """Step the time of day either way, as NTP may. The monotonic reading stays."""
        if not isinstance(wall_time, datetime) or wall_time.utcoffset() is None:
            raise expected("a datetime with a time zone", wall_time).within("wall_time")
        self._anchor = wall_time, self.now
