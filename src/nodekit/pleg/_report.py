"""What one relist did."""

from __future__ import annotations

from typing import Any

import attrs

from nodekit.pleg._events import Event


@attrs.frozen(kw_only=True)
class Relist:
    """Pods are given by UID."""

    events: tuple[Event, ...] = ()
    """All that it emitted, the dropped ones too."""
    dropped: tuple[Event, ...] = ()
    inspected: tuple[str, ...] = ()
    """The pods whose inspection ended, well or not."""
    failed: tuple[str, ...] = ()
    held: tuple[str, ...] = ()
    """The pods whose events wait for room in the queue."""
    error: str | None = None
    """Why listing failed."""

    def to_dict(self) -> dict[str, Any]:
        """Return it as JSON-ready data."""
        return {
            "events": [event.to_dict() for event in self.events],
            "dropped": [event.to_dict() for event in self.dropped],
            "inspected": list(self.inspected),
            "failed": list(self.failed),
            "held": list(self.held),
            "error": self.error,
        }


@attrs.define
class Tally:
    """A `Relist` in the making."""

    is_bounded: bool
    """Whether the queue's capacity applies."""
    events: list[Event] = attrs.Factory(list)
    dropped: list[Event] = attrs.Factory(list)
    inspected: list[str] = attrs.Factory(list)
    failed: list[str] = attrs.Factory(list)
    held: list[str] = attrs.Factory(list)

    def finish(self, error: str | None = None) -> Relist:
        return Relist(
            events=tuple(self.events),
            dropped=tuple(self.dropped),
            inspected=tuple(self.inspected),
            failed=tuple(self.failed),
            held=tuple(dict.fromkeys(self.held)),
            error=error,
        )
