"""Placing a pod's containers: a pure function from one state to the next."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import attrs

from nodekit._cpuset import CPUSet
from nodekit._hints import Hint
from nodekit._pod import Container, ContainerKind, Pod
from nodekit._reason import Reason
from nodekit._support.frozen import FrozenDict
from nodekit.cpumanager import _rejections
from nodekit.cpumanager._admission import Admission, HintProvider, Placement
from nodekit.cpumanager._cpu_hints import cpu_hints
from nodekit.cpumanager._demand import EXCLUSIVE, container_demand, pod_demand, why_shared
from nodekit.cpumanager._merge import Alignment, TopologyPolicy, merge_hints
from nodekit.cpumanager._pools import Pools, take
from nodekit.cpumanager._rejections import Rejected
from nodekit.cpumanager._settings import Policy, Scope
from nodekit.cpumanager._state import State

_KEPT = Reason("kept", "it already held them")


def admit(pod: Pod, state: State, pools: Pools, providers: Sequence[HintProvider]) -> Admission:
    draft = _Draft(pod, state, pools, providers)
    try:
        draft.place_all()
    except Rejected as rejected:
        after = state.without(pod.uid)
        return Admission(
            pod=pod, placements=FrozenDict(), rejection=rejected.rejection, state=after
        )
    assignments = {**state.assignments, pod.uid: draft.held}
    after = attrs.evolve(state, shared=draft.shared, assignments=assignments)
    return Admission(pod=pod, placements=FrozenDict(draft.placements), rejection=None, state=after)


class _Draft:
    """One pod's admission in progress. Nothing outside it changes until all containers fit."""

    def __init__(
        self, pod: Pod, state: State, pools: Pools, providers: Sequence[HintProvider]
    ) -> None:
        self._pod, self._pools, self._providers = pod, pools, providers
        self._topology, self._settings = pools.offered, pools.settings
        self._reusable = CPUSet()  # Left by init containers that will have finished.
        self.shared = state.shared
        self.held = dict(state.assignments.get(pod.uid, {}))
        self.placements: dict[str, Placement] = {}

    @property
    def _available(self) -> CPUSet:
        return self.shared & self._pools.allocatable

    def place_all(self) -> None:
        for_pod = self._align(None) if self._settings.topology_scope is Scope.POD else None
        for container in self._pod.all_containers:
            self.placements[container.name] = self._place(
                container, for_pod or self._align(container)
            )

    def _demand(self, container: Container | None) -> int:
        """How many CPUs a container qualifies for, or the whole pod."""
        from_status = self._settings.count_from_status
        if container is None:
            return pod_demand(self._pod, from_status=from_status)
        return container_demand(self._pod, container, from_status=from_status)

    def _align(self, container: Container | None) -> Alignment:
        """Merge everyone's hints for a container, or for the whole pod."""
        settings = self._settings
        if settings.topology_policy is TopologyPolicy.NONE:
            return merge_hints(self._topology, (), policy=TopologyPolicy.NONE)
        placed = {name: placement.alignment.hint for name, placement in self.placements.items()}
        others = [provider(self._pod, container, placed) for provider in self._providers]
        own = self._container_hints(container) if container else self._pod_hints()
        alignment = merge_hints(
            self._topology,
            [{"cpu": own}, *others],
            policy=settings.topology_policy,
            prefer_closest=settings.prefer_closest,
            search_limit=settings.search_limit,
        )
        if not alignment:
            count = self._demand(container)
            raise _rejections.misaligned(container, alignment, count, self._available, self._pools)
        return alignment

    def _container_hints(self, container: Container) -> Iterable[Hint] | None:
        count, own = self._demand(container), self.held.get(container.name)
        if not count or self._settings.policy is Policy.NONE:
            return None
        if own is None:
            return self._hints(count, self._available, self._reusable)
        return self._hints(count, own, CPUSet()) if len(own) == count else []

    def _pod_hints(self) -> Iterable[Hint] | None:
        count, own = self._demand(None), CPUSet()
        if not count or self._settings.policy is Policy.NONE:
            return None
        for container in self._pod.all_containers:
            if (cpus := self.held.get(container.name)) is not None:
                if len(cpus) != self._demand(container):
                    return []
                own |= cpus
        if len(own) == count:
            return self._hints(count, own, CPUSet())
        return self._hints(count, self._available, own)

    def _hints(self, count: int, available: CPUSet, reusable: CPUSet) -> Iterable[Hint]:
        return cpu_hints(
            self._topology,
            count,
            available=available,
            reusable=reusable,
            align_by_socket=self._settings.align_by_socket,
        )

    def _place(self, container: Container, alignment: Alignment) -> Placement:
        if reason := why_shared(self._pod, container, self._settings):
            return Placement(cpus=None, reason=reason, alignment=alignment)
        count, cpus = self._demand(container), self.held.get(container.name)
        if self._settings.full_cores_only and not (cpus and self._settings.keep_running_pods):
            self._require_whole_cores(container, count)
        reason, exact = _KEPT, True
        if cpus is None:
            cpus, exact = self._allocate(container, count, alignment.hint)
            self.held[container.name] = cpus
            self.shared -= cpus
            reason = _granted(count, cpus & self._reusable, alignment, exact=exact)
        if container.kind is ContainerKind.INIT:
            self._reusable |= cpus
        else:
            self._reusable -= cpus
        exact = exact and alignment.exact
        return Placement(cpus=cpus, reason=reason, alignment=alignment, exact=exact)

    def _require_whole_cores(self, container: Container, count: int) -> None:
        topology = self._topology
        if count % topology.threads_per_core:
            raise _rejections.part_of_a_core(container, count, topology.threads_per_core)
        # Like the kubelet, this counts neither reusable CPUs nor those the container holds.
        free = self._available
        for cpu in self._pools.reserved & topology.cpus:
            free -= topology.cores[topology.cpu(cpu).core]
        if count > len(free):
            raise _rejections.too_few_cores(container, count, free, topology.threads_per_core)

    def _allocate(self, container: Container, count: int, hint: Hint) -> tuple[CPUSet, bool]:
        """Take as many as there are inside the hint, and the rest from anywhere."""
        candidates = self._available | self._reusable
        aligned = candidates & self._cpus_near(hint)
        cpus, exact = take(self._topology, self._settings, min(count, len(aligned)), aligned)
        rest, missing = candidates - cpus, count - len(cpus)
        if missing > len(rest):
            raise _rejections.too_few_cpus(container, count, candidates, aligned=len(cpus))
        more, also_exact = take(self._topology, self._settings, missing, rest)
        return cpus | more, exact and also_exact

    def _cpus_near(self, hint: Hint) -> CPUSet:
        topology = self._topology
        near = sum(topology.numa_nodes[node].mask for node in hint.nodes or ())
        if self._settings.align_by_socket:
            near = sum(cpus.mask for cpus in topology.sockets.values() if cpus.mask & near)
        return CPUSet.from_mask(near)


def _granted(count: int, reused: CPUSet, alignment: Alignment, *, exact: bool) -> Reason:
    sentence = EXCLUSIVE
    if reused:
        sentence += "; reuses {reused} from an init container"
    if alignment.policy is not TopologyPolicy.NONE:
        sentence += "; {alignment}"
    if not exact:
        sentence += "; distributed as evenly as was found within the search limit"
    return Reason("exclusive", sentence, count=count, reused=reused, alignment=alignment)
