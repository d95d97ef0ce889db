"""Taking pods onto a node one by one, with the kubelet's checks in the kubelet's order."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import attrs

from nodekit import eviction
from nodekit._pod import Pod, ResourceList
from nodekit._reason import Rejection
from nodekit.cpumanager import CPUManager, Placement, State
from nodekit.node import _fit
from nodekit.node._node import Node


@attrs.define
class Verdict:
    """What became of one pod."""

    pod: Pod
    finished: bool = False
    rejection: Rejection | None = None
    placements: Mapping[str, Placement] = attrs.field(factory=dict)
    preempts: Sequence[Pod] = ()
    preempted_by: Pod | None = None

    @functools.cached_property
    def demand(self) -> Counter[str]:
        return _fit.counted(self.pod.requests) + Counter(pods=1)

    @property
    def runs(self) -> bool:
        return not (self.finished or self.rejection or self.preempted_by)


class Admitter:
    """A node that is filling up."""

    def __init__(self, node: Node, allocatable: ResourceList, conditions: Iterable[str]) -> None:
        self._topology, self._cpu_settings = node.topology, node.config.cpu_manager
        self.cpu_manager = CPUManager(self._topology, self._cpu_settings)
        self._conditions = [eviction.Condition(condition) for condition in conditions]
        self._allocatable = _fit.counted(allocatable)
        settings = node.config.qos
        self._disk_unknown = settings.local_storage_isolation and node.machine.storage_bytes is None
        self._used: Counter[str] = Counter()
        self._running: dict[str, Verdict] = {}
        self._residents = _fit.Residents()
        self.unchecked: set[str] = set()
        """Requested resources whose capacity is not known."""

    def admit_all(self, pods: Sequence[Pod], state: State | None) -> list[Verdict]:
        # A pod that a kubelet once refused never ran, so the question is still open for it.
        verdicts = [Verdict(p, finished=p.is_finished and not _was_refused(p)) for p in pods]
        if state is not None:
            self._seat_residents(verdicts, state)
        for verdict in verdicts:
            if not verdict.finished and verdict.pod.uid not in self._running:
                self._admit(verdict)
        return verdicts

    def _seat_residents(self, verdicts: Sequence[Verdict], state: State) -> None:
        """Pods that are on the node already are not judged again: no kubelet is restarting."""
        settings = attrs.evolve(self._cpu_settings, keep_running_pods=True)
        lenient = CPUManager(
            self._topology, attrs.evolve(settings, topology_policy="none"), state=state
        )
        for verdict in verdicts:
            if verdict.pod.is_finished:
                lenient.remove(verdict.pod)
        for verdict in verdicts:
            pod = verdict.pod
            is_resident = pod.uid in lenient.state.assignments or pod.phase == "Running"
            if is_resident and (admission := lenient.admit(pod)):
                verdict.placements = admission.placements
                self._seat(verdict)
        self.cpu_manager = CPUManager(self._topology, settings, state=lenient.state)

        # All that is certain of a pod that only the checkpoint knows is its largest request.
        largest: Counter[str] = Counter()
        for uid, _, cpus in lenient.state:
            if uid not in self._running:
                largest[uid] = max(largest[uid], len(cpus))
        self._used.update(pods=len(largest), cpu=1000 * largest.total())

    def _seat(self, verdict: Verdict) -> None:
        self._running[verdict.pod.uid] = verdict
        self._residents.add(verdict.pod, verdict.demand)
        self._used += verdict.demand

    def _admit(self, verdict: Verdict) -> None:
        pod = verdict.pod
        verdict.rejection = (
            eviction.rejection_under_pressure(pod, self._conditions)
            or self._allocate_cpus(verdict)
            or self._make_room(verdict)
        )
        if verdict.rejection:
            self.cpu_manager.remove(pod)
        else:
            self._seat(verdict)

    def _allocate_cpus(self, verdict: Verdict) -> Rejection | None:
        admission = self.cpu_manager.admit(verdict.pod)
        verdict.placements = admission.placements
        return admission.rejection

    def _make_room(self, verdict: Verdict) -> Rejection | None:
        wanted = verdict.demand
        # Device plugins advertise the resources that have a domain.
        unknown = {
            n for n in wanted if "/" in n or (n == "ephemeral-storage" and self._disk_unknown)
        }
        self.unchecked |= unknown
        known = {name: amount for name, amount in wanted.items() if name not in unknown}
        short = _fit.shortages(known, self._used, self._allocatable)
        if not short or not verdict.pod.is_critical:
            return short[0].rejection() if short else None
        victims = self._residents.preempt(verdict.pod, short)
        if isinstance(victims, Rejection):
            return victims
        verdict.preempts = victims
        for victim in victims:
            preempted = self._running.pop(victim.uid)
            preempted.preempted_by = verdict.pod
            self._used -= preempted.demand
            self.cpu_manager.remove(victim)
        return None


def _was_refused(pod: Pod) -> bool:
    return (pod.status_message or "").startswith("Pod was rejected")
