"""A clock for tests."""

from __future__ import annotations

import attrs


@attrs.define
class FakeClock:
    """A clock for tests: it stands still until something sleeps on it.

    >>> clock = FakeClock()
    >>> clock.sleep(90)
    >>> clock.monotonic()
    90.0
    """

    now: float = 0.0

    def monotonic(self) -> float:
        return self.now

    def sleep(self, seconds: float, /) -> None:
        if seconds < 0:
            raise ValueError("sleep length must be non-negative")
        self.now += seconds
