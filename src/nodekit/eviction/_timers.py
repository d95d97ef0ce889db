"""What the manager remembers between passes: since when each thing has been so."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

import attrs

from nodekit._reason import Reason
from nodekit._stats import NodeStats, Summary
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
    def __init__(self, detectors: Sequence[Detector], *, strict: bool) -> None:
        self._detectors, self._strict = detectors, strict
        self._history: deque[Reading] = deque()
        self._since: dict[int, float] = {}
        self.last_eviction: float | None = None
        self.unconfirmed: list[Detector] = []
        """Those that only their `confirm` held back in the last pass."""

    @property
    def active(self) -> list[Detector]:
        return [self._detectors[index] for index in self._since]

    def forget(self) -> None:
        """Nothing can be said to have lasted through a pass without stats."""
        self._since = {}

    def advance(
        self, summary: Summary, now: float, failures: list[Reason]
    ) -> list[tuple[Detector, Reason | str]]:
        """Return the detectors to act on, with what each found. One that raises finds nothing."""
        if not self._detectors:
            return []
        taken_at = _time_of(summary.node)
        previous = _time_of(self._history[-1].node) if self._history else None
        is_stale = taken_at is not None and taken_at == previous
        self._history.append(Reading(now, summary.node))
        while len(self._history) > 2 and self._history[0].time < now - HISTORY_SECONDS:
            self._history.popleft()

        since, self._since, firing = self._since, {}, []
        self.unconfirmed = []
        for index, detector in enumerate(self._detectors):
            try:
                if what := detector.check(summary):
                    self._since[index] = since.get(index, now)
                    if is_stale or not self._is_due(detector, self._since[index], now):
                        continue
                    if detector.confirm is None or detector.confirm(tuple(self._history)):
                        firing.append((detector, what))
                    else:
                        self.unconfirmed.append(detector)
            except Exception as error:
                if self._strict:
                    raise
                sentence = "the detector {name} raised {error}"
                failures.append(
                    Reason("detector-failed", sentence, name=detector.name, error=repr(error))
                )
        return firing

    def _is_due(self, detector: Detector, since: float, now: float) -> bool:
        last = self.last_eviction
        is_resting = last is not None and _elapsed(last, now) < detector.pause.seconds
        return not is_resting and _elapsed(since, now) >= detector.duration.seconds


def _time_of(node: NodeStats) -> datetime | None:
    return node.memory.time if node.memory else None


def _elapsed(since: float, now: float) -> float:
    return round(now - since, 9)  # So that 0.3 - 0.1 has lasted 0.2.
