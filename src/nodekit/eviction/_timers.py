"""What the manager remembers between passes: since when each thing has been so."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence

import attrs

from nodekit._reason import Reason
from nodekit._stats import Summary
from nodekit._thresholds import Signal, Threshold
from nodekit.eviction._detectors import HISTORY_SECONDS, Detector, Reading
from nodekit.eviction._observe import Observation, ThresholdStatus, statuses


class ThresholdTimers:
    def __init__(self) -> None:
        self._first_met: dict[Threshold, float] = {}
        self._due: set[Threshold] = set()
        self._previous: Mapping[Signal, Observation] = {}

    def advance(
        self,
        thresholds: Iterable[Threshold],
        observations: Mapping[Signal, Observation],
        now: float,
    ) -> tuple[list[ThresholdStatus], list[ThresholdStatus]]:
        """Return how every threshold stands, and those to act on."""
        found = statuses(thresholds, observations)
        # Once it is due, a threshold stays active until its minimum reclaim is free as well.
        self._first_met = {
            each.threshold: self._first_met.get(each.threshold, now)
            for each in found
            if each.is_met or (each.threshold in self._due and each.is_met_with_reclaim)
        }
        found = [
            each if since is None else attrs.evolve(each, met_for=_elapsed(since, now))
            for each in found
            for since in [self._first_met.get(each.threshold)]
        ]
        self._due = {each.threshold for each in found if each.is_due}
        actionable = [each for each in found if each.is_due and self._is_fresh(each)]
        self._previous = observations
        return found, actionable

    def _is_fresh(self, status: ThresholdStatus) -> bool:
        """A reading that has not advanced cannot show what the last eviction freed."""
        now, before = status.observation, self._previous.get(status.threshold.signal)
        return not (now and now.time and before and before.time) or now.time > before.time


class DetectorTimers:
    def __init__(self, detectors: Sequence[Detector]) -> None:
        self._detectors = detectors
        self._history: deque[Reading] = deque()
        self._since: dict[int, float] = {}
        self.last_eviction: float | None = None

    @property
    def active(self) -> list[Detector]:
        return [self._detectors[index] for index in self._since]

    def advance(self, summary: Summary, now: float) -> list[tuple[Detector, Reason | str]]:
        """Return the detectors to act on, each with what it found."""
        if not self._detectors:
            return []
        is_fresh = (
            not self._history or self._history[-1].node != summary.node or not _is_timed(summary)
        )
        self._history.append(Reading(now, summary.node))
        while len(self._history) > 2 and self._history[0].time < now - HISTORY_SECONDS:
            self._history.popleft()
        found = {index: each.check(summary) for index, each in enumerate(self._detectors)}
        wrong = {index: what for index, what in found.items() if what}
        self._since = {index: self._since.get(index, now) for index in wrong}
        return list(self._firing(wrong, now)) if is_fresh else []

    def _firing(
        self, wrong: Mapping[int, Reason | str], now: float
    ) -> Iterator[tuple[Detector, Reason | str]]:
        for index, what in wrong.items():
            detector, last = self._detectors[index], self.last_eviction
            is_resting = last is not None and _elapsed(last, now) < detector.pause.seconds
            if is_resting or _elapsed(self._since[index], now) < detector.duration.seconds:
                continue
            if detector.confirm is None or detector.confirm(tuple(self._history)):
                yield detector, what


def _is_timed(summary: Summary) -> bool:
    return bool(summary.node.memory and summary.node.memory.time)


def _elapsed(since: float, now: float) -> float:
    return round(now - since, 9)  # So that 0.3 - 0.1 has lasted 0.2.
