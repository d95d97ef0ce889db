"""The pod lifecycle event generator: lists, inspects what changed, and emits events."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Iterator, Sequence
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
        self.cache = self._baselines.cache
        self.metrics = Metrics()

    def step(self, *, wait: DurationLike = 10) -> Relist:
        """Run one relist, and queue its events for `take`.

        Inspections that are not done after `wait` carry on, and a later step has their events.
        """
        return self._relist(Tally(is_bounded=True), wait)

    def take(self, limit: int | None = None, *, timeout: DurationLike = 0) -> list[Event]:
        """Take events off the queue, waiting up to `timeout` for the first. Any thread may."""
        if limit is not None and (not isinstance(limit, int) or limit < 0):
            raise expected("a count of events", limit).within("limit")
        return self._queue.take(limit, Duration(timeout).seconds)

    def events(self, *, interval: DurationLike = "1s", wakeups: bool = True) -> Loop[Event]:
        """Return a loop of events. It relists only once you have had them all, so it drops none.

        Those that you leave stay in the queue. Without `wakeups`, the runtime is only polled.
        """

        def one_by_one() -> Iterator[Event]:
            while not loop.is_stopped and (taken := self.take(1)):
                yield taken[0]

        def step() -> Iterator[Event]:
            yield from one_by_one()
            if not loop.is_stopped:
                self._relist(Tally(is_bounded=False), _LOOP_PATIENCE)
                yield from one_by_one()

        loop = Loop(step, interval=interval, wakeups=lambda: self._wakeups(of_runtime=wakeups))
        return loop

    def relists(self, *, interval: DurationLike = "1s", wakeups: bool = True) -> Loop[Relist]:
        """Return a loop of steps, which fills the queue at its own pace."""
        return Loop(
            lambda: [self.step(wait=_LOOP_PATIENCE)],
            interval=interval,
            wakeups=lambda: self._wakeups(of_runtime=wakeups),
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
                behind = self._compare(listing, tally, wait)
                self.cache._confirm(started, except_for=behind)
                return tally.finish()
            finally:
                self.metrics._record(started, self._clock.monotonic(), len(tally.dropped))

    def _compare(self, listing: list[ListedPod], tally: Tally, wait: DurationLike) -> set[str]:
        """Return the UIDs whose cache entries may be older than this listing."""
        changed, gone = self._baselines.compare(listing)
        if not changed and not gone:
            return set()
        seconds, busy, to_inspect = Duration(wait).seconds, self._inspector.busy_with(), []
        for pod in gone:
            self._inspector.abandon(pod.uid)
            self._failing.pop(pod.uid, None)
            self._baselines.note_gone(pod.uid, is_reported=self._emit(pod, tally))
        for pod in (pod for pod in changed if pod.uid not in busy):
            if self._baselines.is_held(pod):
                self._advance(pod, tally)
            else:
                to_inspect.append(pod)
        self._inspector.run(to_inspect, wait=seconds)
        self._collect(tally)
        return (busy | self._inspector.busy_with()) & {pod.uid for pod in changed}

    def _collect(self, tally: Tally) -> None:
        for pod, inspection in self._inspector.collect():
            tally.inspected.append(pod.uid)
            self._baselines.note_inspection(pod.uid, inspection)
            if inspection.error:
                tally.failed.append(pod.uid)
                self._failing[pod.uid] = f"{pod.full_name}: {inspection.error}"
            else:
                self._failing.pop(pod.uid, None)
                self._advance(pod, tally)

    def _advance(self, pod: ListedPod, tally: Tally) -> None:
        if self._emit(pod, tally):
            self._baselines.accept(pod)
        else:
            self._baselines.hold(pod)

    def _emit(self, pod: ListedPod, tally: Tally) -> bool:
        """Return whether the pod's baseline may move on."""
        events = self._baselines.news(pod)
        if not tally.is_bounded:
            self._queue.put_all(events)
        elif self._when_full is WhenFull.DROP:
            tally.dropped += self._queue.put_what_fits(events)
        elif not self._queue.put_all_or_none(events):
            tally.held.append(pod.uid)
            return False
        tally.events += events
        return True

    def _wakeups(self, *, of_runtime: bool) -> list[Wakeup]:
        theirs: Sequence[Wakeup] = getattr(self.runtime, "wakeups", list)() if of_runtime else ()
        self._inspector.doorbell = doorbell = Doorbell()
        return [doorbell, *theirs]


def _checked(pods: Iterable[ListedPod]) -> list[ListedPod]:
    listing = list(pods)
    if listing and not isinstance(listing[0], ListedPod):
        raise expected("ListedPod objects from list_pods", listing[0])
    return listing
