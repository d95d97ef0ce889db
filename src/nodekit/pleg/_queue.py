"""The bounded queue between relists and their consumer."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence

from nodekit.pleg._events import Event


class EventQueue:
    """Putting never blocks."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._events: deque[Event] = deque()
        self._arrival = threading.Condition()

    def put_all(self, events: Sequence[Event]) -> None:
        with self._arrival:
            self._events.extend(events)
            self._arrival.notify_all()

    def put_what_fits(self, events: Sequence[Event]) -> Sequence[Event]:
        """Return the rest."""
        with self._arrival:
            room = max(self._capacity - len(self._events), 0)
            self.put_all(events[:room])
            return events[room:]

    def put_all_or_none(self, events: Sequence[Event]) -> bool:
        """An empty queue takes any number, or a large pod would wait for ever."""
        with self._arrival:
            if events and self._events and len(self._events) + len(events) > self._capacity:
                return False
            self.put_all(events)
            return True

    def put_back(self, event: Event) -> None:
        """It had its place, so it needs no room."""
        with self._arrival:
            self._events.appendleft(event)
            self._arrival.notify_all()

    def take(self, limit: int | None, timeout: float) -> list[Event]:
        with self._arrival:
            self._arrival.wait_for(lambda: self._events, timeout)
            count = len(self._events) if limit is None else min(limit, len(self._events))
            return [self._events.popleft() for _ in range(count)]
