"""The health rule, and its answer."""

from __future__ import annotations

from typing import Any

import attrs

from nodekit._duration import Duration
from nodekit._reason import Reason


@attrs.frozen(kw_only=True)
class HealthVerdict:
    """How a polling loop stood at one moment. It is true if the loop was healthy.

    Attributes:
        threshold: The most that `elapsed` may be.
        elapsed: Time since the newest successful listing began; None if there is none.
        latency: How long the last listing to end took, whether or not it succeeded.
        running_for: The age of the oldest listing still under way; None if there is none.
        failures: How many listings have failed since one last succeeded.
        last_error: The latest of those failures, as text.
    """

    threshold: Duration
    elapsed: Duration | None = None
    latency: Duration | None = None
    running_for: Duration | None = None
    failures: int = 0
    last_error: str | None = None

    @property
    def healthy(self) -> bool:
        return self.elapsed is not None and self.elapsed <= self.threshold

    @property
    def reason(self) -> Reason:
        """Why, with the code `active`, `never-successful` or `stale`."""
        if self.elapsed is None:
            return Reason("never-successful", "pleg has yet to be successful")
        return Reason(
            "active" if self.healthy else "stale",
            "pleg was last seen active {elapsed} ago; threshold is {threshold}",
            elapsed=self.elapsed,
            threshold=self.threshold,
        )

    @property
    def message(self) -> str | None:
        """The kubelet's error text, exactly; None if healthy."""
        return None if self.healthy else str(self.reason)

    def __bool__(self) -> bool:
        return self.healthy

    def __str__(self) -> str:
        return f"PLEG is {'healthy' if self.healthy else 'not healthy'}: {self.reason}"

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict and its figures, ready for JSON."""
        return {
            "healthy": self.healthy,
            "message": self.message,
            "reason": self.reason.to_dict(),
            "threshold_seconds": self.threshold.seconds,
            "elapsed_seconds": _seconds(self.elapsed),
            "latency_seconds": _seconds(self.latency),
            "running_for_seconds": _seconds(self.running_for),
            "failures": self.failures,
            "last_error": self.last_error,
        }


def _seconds(duration: Duration | None) -> float | None:
    return None if duration is None else duration.seconds
