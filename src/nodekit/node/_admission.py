"""Taking pods onto a node one by one, with the kubelet's checks in the kubelet's order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import attrs

from nodekit import eviction
from nodekit._cpuset import CPUSet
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

    @property
    def runs(self) -> bool:
        return not (self.finished or self.rejection or self.preempted_by)


class Admitter:
    """A node that is filling up."""

    def __init__(
        self,
        node: Node,
        allocatable: ResourceList,
        *,
        state: State | None,
        conditions: Iterable[str],
    ) -> None:
        self.cpu_manager = CPUManager(node.topology, node.config.cpu_manager, state=state)
        self._conditions = [eviction.Condition(condition) for condition in conditions]
        self._allocatable = _fit.counted(allocatable)
        settings = node.config.qos
        self._disk_unknown = settings.local_storage_isolation and node.machine.storage_bytes is None
        self._used: Counter[str] = Counter()
        self._running: dict[str, Verdict] = {}
        self.unchecked: set[str] = set()
        """Requested resources whose capacity is not known."""

    def admit_all(self, pods: Sequence[Pod]) -> list[Verdict]:
        # A pod that a kubelet once refused never ran, so the question is still open for it.
        verdicts = [
            Verdict(pod, finished=pod.is_finished and not _was_refused(pod)) for pod in pods
        ]
        for pod in pods:
            if pod.is_finished:
                self.cpu_manager.remove(pod)
        self._count_strangers({pod.uid for pod in pods})
        for verdict in verdicts:
            if not verdict.finished:
                self._admit(verdict)
        return verdicts

    def _count_strangers(self, listed: set[str]) -> None:
        """Of a pod that only the checkpoint knows, its exclusive CPUs are all that is known."""
        for uid, containers in self.cpu_manager.state.assignments.items():
            if uid not in listed:
                held = CPUSet(cpu for cpus in containers.values() for cpu in cpus)
                self._used.update(pods=1, cpu=1000 * len(held))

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
            self._running[pod.uid] = verdict
            self._used += _fit.demand(pod)

    def _allocate_cpus(self, verdict: Verdict) -> Rejection | None:
        admission = self.cpu_manager.admit(verdict.pod)
        verdict.placements = admission.placements
        return admission.rejection

    def _make_room(self, verdict: Verdict) -> Rejection | None:
        wanted = _fit.demand(verdict.pod)
        # Device plugins advertise the resources that have a domain.
        unknown = {
            n for n in wanted if "/" in n or (n == "ephemeral-storage" and self._disk_unknown)
        }
        self.unchecked |= unknown
        known = {name: amount for name, amount in wanted.items() if name not in unknown}
        short = _fit.shortages(known, self._used, self._allocatable)
        if not short or not verdict.pod.is_critical:
            return short[0].rejection() if short else None
        victims = _fit.victims(verdict.pod, (other.pod for other in self._running.values()), short)
        if isinstance(victims, Rejection):
            return victims
        verdict.preempts = victims
        for victim in victims:
            self._running.pop(victim.uid).preempted_by = verdict.pod
            self._used -= _fit.demand(victim)
            self.cpu_manager.remove(victim)
        return None


def _was_refused(pod: Pod) -> bool:
    return (pod.status_message or "").startswith("Pod was rejected")
