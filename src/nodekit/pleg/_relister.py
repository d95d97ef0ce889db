"""The pod lifecycle event generator: lists, inspects what changed, and emits events."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Sequence
from typing import Protocol

import attrs

from nodekit._clock import Clock
from nodekit._duration import Duration, DurationLike
from nodekit._errors import expected
from nodekit._support.choice import Choice
from nodekit._support.doorbell import Doorbell
from nodekit._support.loop import Loop, Wakeup
from nodekit.pleg._baselines import Baselines
from nodekit.pleg._events import Event
from nodekit.pleg._health import RelistHealth, describe_error, time_between
from nodekit.pleg._inspector import Inspector
from nodekit.pleg._metrics import Metrics
from nodekit.pleg._queue import EventQueue
from nodekit.pleg._report import Relist, Tally
from nodekit.pleg._verdict import Call, HealthVerdict
from nodekit.runtime._values import InspectedPod, ListedPod

_LOOP_PATIENCE = 0.05  # A slower inspection rings the doorbell when it ends.


class PodRuntime(Protocol):
    """What a `Relister` needs. If it also has `wakeups()`, those start relists early."""

    def list_pods(self) -> Iterable[ListedPod]:
        """Return every pod, with its dead containers and sandboxes too."""

    def inspect_pod(self, pod: ListedPod, /) -> InspectedPod:
        """Return one pod in full. It is called from several threads at once."""


class WhenFull(Choice):
    DROP = "drop"
    HOLD = "hold"


class Relister:
    """Turns a runtime's listings into events, as the kubelet's PLEG does.

    Args:
        runtime: Where the pods are.
        capacity: How many events the queue holds.
        when_full: `drop` loses what does not fit. `hold` emits that pod's events later.
        concurrency: The most inspections under way at once, and so the most threads.
        timeout: How long an inspection may take before it counts as failed.
        threshold: How long without a successful listing is unhealthy.
        keep_ips_on_error: Let a stopped pod's IPs outlast a failed inspection.
        clock: Where the time comes from.
    """

    def __init__(
        self,
        runtime: PodRuntime,
        *,
        capacity: int = 1000,
        when_full: WhenFull | str = WhenFull.DROP,
        concurrency: int = 16,
        timeout: DurationLike = "2m",
        threshold: DurationLike = "3m",
        keep_ips_on_error: bool = False,
        clock: Clock = time,
    ) -> None:
        if not all(hasattr(runtime, name) for name in ("list_pods", "inspect_pod")):
            raise expected("an object with list_pods and inspect_pod", runtime).within("runtime")
        for name, count in (("capacity", capacity), ("concurrency", concurrency)):
            if not isinstance(count, int) or count < 1:
                raise expected("a whole number above 0", count).within(name)
        if Duration(timeout).nanos <= 0:
            raise expected("a duration above 0, such as '2m'", timeout).within("timeout")
        self.runtime, self._clock, self._when_full = runtime, clock, WhenFull(when_full)
        self._baselines = Baselines(keep_ips_on_error=keep_ips_on_error)
        self._queue = EventQueue(capacity)
        self._health = RelistHealth(threshold=threshold, clock=clock)
        self._inspector = Inspector(
            runtime.inspect_pod, concurrency=concurrency, timeout=Duration(timeout), clock=clock
        )
        self._stepping = threading.Lock()
        self._failing: dict[str, str] = {}
        self._all_failed = False
        self.cache = self._baselines.cache
        self.metrics = Metrics()

    def step(self, *, wait: DurationLike = 10) -> Relist:
        """Run one relist, and queue its events for `take`.

        Inspections that are not done after `wait` carry on, and a later step has their events.
        """
        return self._relist(Tally(uses_queue=True), wait)

    def take(self, limit: int | None = None, *, timeout: DurationLike = 0) -> list[Event]:
        """Take events off the queue, waiting up to `timeout` for the first. Any thread may."""
        return self._queue.take(limit, Duration(timeout).seconds)

    def events(self, *, interval: DurationLike = "1s") -> Loop[Event]:
        """Return a loop of events. It relists only as you consume them, so none is dropped."""

        def step() -> Sequence[Event]:
            return self.take() or self._relist(Tally(uses_queue=False), _LOOP_PATIENCE).events

        return Loop(step, interval=interval, wakeups=self._wakeups)

    def relists(self, *, interval: DurationLike = "1s") -> Loop[Relist]:
        """Return a loop of steps, which fills the queue at its own pace."""
        return Loop(
            lambda: [self.step(wait=_LOOP_PATIENCE)], interval=interval, wakeups=self._wakeups
        )

    def health(self) -> HealthVerdict:
        """Return the verdict as of now. It never waits for the runtime."""
        verdict, running = self._health.check(), self._inspector.calls()
        now, failing = self._clock.monotonic(), self._failing.copy()
        calls = [Call("inspect_pod", time_between(began, now), pod) for pod, began in running]
        if verdict.running_for is not None:
            calls.append(Call("list_pods", verdict.running_for))
        return attrs.evolve(
            verdict,
            calls=tuple(sorted(calls, key=lambda call: call.running_for, reverse=True)),
            failing=tuple(failing.values()),
            degraded=self._all_failed and bool(failing),
        )

    def _relist(self, tally: Tally, wait: DurationLike) -> Relist:
        with self._stepping:
            started = self._clock.monotonic()
            try:
                self._collect(tally)
                try:
                    with self._health.relisting():
                        listing = _checked(self.runtime.list_pods())
                except Exception as error:
                    return tally.finish(describe_error(error))
                self._compare(listing, tally, wait)
                self.cache._confirm(started, except_for=self._inspector.busy_with())
                return tally.finish()
            finally:
                self.metrics._record(started, self._clock.monotonic(), len(tally.dropped))

    def _compare(self, listing: list[ListedPod], tally: Tally, wait: DurationLike) -> None:
        changed, gone = self._baselines.compare(listing)
        if not changed and not gone:
            return
        seconds = Duration(wait).seconds
        for pod in gone:
            self._inspector.abandon(pod.uid)
            self._failing.pop(pod.uid, None)
            self._baselines.note_gone(pod.uid, is_reported=self._emit(pod, tally))
        # Retrying at once what has just failed late would be a loop with no pause in it.
        skipped = self._inspector.busy_with().union(tally.failed)
        self._inspector.run([pod for pod in changed if pod.uid not in skipped], wait=seconds)
        self._collect(tally)

    def _collect(self, tally: Tally) -> None:
        if not (results := self._inspector.collect()):
            return
        for pod, inspection in results:
            tally.inspected.append(pod.uid)
            self._baselines.note_inspection(pod.uid, inspection)
            if inspection.error:
                tally.failed.append(pod.uid)
                self._failing[pod.uid] = f"{pod.full_name}: {inspection.error}"
                continue
            self._failing.pop(pod.uid, None)
            if self._emit(pod, tally):
                self._baselines.accept(pod)
        self._all_failed = tally.failed == tally.inspected

    def _emit(self, pod: ListedPod, tally: Tally) -> bool:
        """Return whether the pod's baseline may move on."""
        events = self._baselines.news(pod)
        if tally.uses_queue and self._when_full is WhenFull.DROP:
            tally.dropped += self._queue.put_what_fits(events)
        elif tally.uses_queue and not self._queue.put_all_or_none(events):
            tally.held.append(pod.uid)
            return False
        tally.events += events
        return True

    def _wakeups(self) -> list[Wakeup]:
        of_runtime: Sequence[Wakeup] = getattr(self.runtime, "wakeups", list)()
        self._inspector.doorbell = doorbell = Doorbell()
        return [doorbell, *of_runtime]


def _checked(pods: Iterable[ListedPod]) -> list[ListedPod]:
    listing = list(pods)
    if listing and not isinstance(listing[0], ListedPod):
        raise expected("ListedPod objects from list_pods", listing[0])
    return listing
