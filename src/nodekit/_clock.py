"""Time as an argument."""

from __future__ import annotations

from datetime import datetime, timezone
from typing import Protocol


class Clock(Protocol):
    """A source of time. The standard `time` module is one."""

    def monotonic(self) -> float:
        """Return seconds since any fixed moment. The value never goes back."""

    def sleep(self, seconds: float, /) -> None:
        """Let this much time pass."""


def utc_now() -> datetime:
    """The default `wall_clock`, for times that are compared with a runtime's or shown to people."""
    return datetime.now(timezone.utc)
