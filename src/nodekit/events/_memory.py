"""What the correlator remembers. Times are whole nanoseconds, so that no rounding builds up."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable
from datetime import datetime
from typing import Generic, TypeVar

import attrs

from nodekit.events._settings import Settings

T = TypeVar("T")


class Recent(Generic[T]):
    """A table that forgets the key that has gone unused for longest."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[Hashable, T] = OrderedDict()

    def use(self, key: Hashable, fresh: Callable[[], T]) -> T:
        if key in self._entries:
            self._entries.move_to_end(key)
        else:
            self._entries[key] = fresh()
            if len(self._entries) > self._capacity:
                self._entries.popitem(last=False)
        return self._entries[key]


@attrs.define
class Budget:
    """A token bucket, kept as the time at which it will be full again."""

    full_at: int

    def wait(self, now: int, settings: Settings) -> int:
        """Return how long it is until a write is allowed."""
        return max(self.full_at - now - (settings.burst - 1) * settings.refill_period.nanos, 0)

    def spend(self, now: int, settings: Settings) -> None:
        self.full_at = max(self.full_at, now) + settings.refill_period.nanos


@attrs.define
class Group:
    """Similar events: those that differ only in message or container."""

    last_at: int
    messages: set[str] = attrs.Factory(set)

    def keeps_apart(self, message: str, now: int, settings: Settings) -> bool:
        """Note a message, and return whether it has an Event of its own."""
        # As in client-go, the window runs from the latest event, not from the first.
        if now - self.last_at > settings.combine_window.nanos:
            self.messages.clear()
        self.last_at = now
        # client-go makes room by forgetting a message at random. Here the first ones stay.
        if len(self.messages) < settings.combine_at - 1:
            self.messages.add(message)
        return message in self.messages


@attrs.define
class Series:
    """The occurrences of one Event, written or not."""

    name: str
    first_seen: datetime
    last_seen: datetime
    count: int = 0
    is_created: bool = False

    def add(self, moment: datetime) -> None:
        self.count = min(self.count + 1, 2**31 - 1)  # The field is an int32.
        self.last_seen = max(self.last_seen, moment)  # The wall clock may be set back.
