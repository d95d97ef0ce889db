"""What has been accepted of each pod, and so what is still news."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from nodekit.pleg._cache import Inspection, StatusCache
from nodekit.pleg._events import Event, EventType, acquainted, differ, emptied, events_between
from nodekit.runtime._values import InspectedPod, ListedPod


@attrs.define
class _Record:
    baseline: ListedPod
    is_marked: bool = False
    """Whether to look at the pod again, changed or not."""
    held: ListedPod | None = None
    """The listing that was inspected, and whose events found no room."""
    ips: tuple[str, ...] = ()


class Baselines:
    """The relist's decisions, with no calls, threads or clock."""

    def __init__(self, *, keep_ips_on_error: bool) -> None:
        self.cache = StatusCache()
        self._keep_ips_on_error = keep_ips_on_error
        self._records: dict[str, _Record] = {}
        self._settled: list[ListedPod] | None = None

    def compare(self, listing: list[ListedPod]) -> tuple[Sequence[ListedPod], Sequence[ListedPod]]:
        """Return the pods to inspect, and those that have gone. All stay marked until accepted."""
        if listing == self._settled:
            return (), ()
        listed, changed = {pod.uid: pod for pod in listing}, []
        for uid, pod in listed.items():
            record = self._records.get(uid) or _Record(emptied(pod))
            if record.is_marked or differ(record.baseline, pod):
                record.is_marked = True
                self._records[uid] = record
                changed.append(pod)
        gone = [emptied(each.baseline) for uid, each in self._records.items() if uid not in listed]
        self._settled = None if changed or gone else listing
        return changed, gone

    def news(self, pod: ListedPod) -> list[Event]:
        inspected = self.cache.read(pod.uid).pod
        codes = {each.id: each.exit_code for each in inspected.containers} if inspected else {}
        return [
            attrs.evolve(event, exit_code=codes.get(event.container.id))
            if event.type is EventType.DIED
            else event
            for event in events_between(self._records[pod.uid].baseline, pod)
        ]

    def hold(self, pod: ListedPod) -> None:
        record = self._records[pod.uid]
        record.baseline, record.held = acquainted(record.baseline, pod), pod

    def is_held(self, pod: ListedPod) -> bool:
        return self._records[pod.uid].held == pod

    def accept(self, pod: ListedPod) -> None:
        record = self._records[pod.uid]
        record.baseline, record.is_marked, record.held = pod, False, None

    def note_gone(self, uid: str, *, is_reported: bool) -> None:
        self.cache._forget(uid)
        if is_reported:
            del self._records[uid]
        else:
            self._records[uid].is_marked, self._records[uid].held = True, None

    def note_inspection(self, uid: str, inspection: Inspection) -> None:
        record = self._records[uid]
        record.held = None
        if pod := inspection.pod:
            record.ips = record.ips if _has_lost_its_ips(pod) else pod.ips
            inspection = attrs.evolve(inspection, pod=attrs.evolve(pod, ips=record.ips))
        elif not self._keep_ips_on_error:
            record.ips = ()  # In the kubelet, the error takes the place of the whole status.
        self.cache._store(uid, inspection)


def _has_lost_its_ips(pod: InspectedPod) -> bool:
    """A stopped sandbox gives its addresses back, but the pod's status should still show them."""
    return not pod.ips and not any(sandbox.ready for sandbox in pod.sandboxes)
