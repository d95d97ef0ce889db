"""Whether a pod's requests fit beside those of the running pods, and who makes way if not."""

from __future__ import annotations

import bisect
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from nodekit._pod import Pod, QoSClass, ResourceList
from nodekit._reason import Reason, Rejection

_CHECKED_FIRST = ("pods", "cpu", "memory", "ephemeral-storage")
_SENTENCES = {
    "pods": "the node already runs {used} of {capacity} pods",
    "cpu": "it requests {requested}m of cpu, with {used}m of {capacity}m taken",
}
_SENTENCE_FOR_SIZES = (
    "it requests {requested:bytes} of {resource}, which is {missing:bytes} more than is left"
)


class Shortage(NamedTuple):
    """One resource that a pod needs more of than is left. CPU is in thousandths."""

    resource: str
    requested: int
    used: int
    capacity: int

    @property
    def missing(self) -> int:
        return self.requested + self.used - self.capacity

    def rejection(self) -> Rejection:
        sentence = _SENTENCES.get(self.resource, _SENTENCE_FOR_SIZES)
        return Rejection(
            status_reason=f"OutOf{self.resource}",
            message=(
                f"Node didn't have enough resource: {self.resource}, requested: {self.requested}, "
                f"used: {self.used}, capacity: {self.capacity}"
            ),
            reason=Reason("does-not-fit", sentence, missing=self.missing, **self._asdict()),
        )


def counted(amounts: ResourceList) -> Counter[str]:
    """Turn quantities into the integers that the kubelet adds up."""
    return Counter({n: q.milli_value if n == "cpu" else q.value for n, q in amounts.items()})


def shortages(
    wanted: Mapping[str, int], used: Counter[str], allocatable: Counter[str]
) -> list[Shortage]:
    """Return what is short, in the order in which the kubelet checks."""
    others = sorted(wanted.keys() - _CHECKED_FIRST)
    return [
        Shortage(name, wanted[name], used[name], allocatable[name])
        for name in (*_CHECKED_FIRST, *others)
        if name in wanted and wanted[name] + used[name] > allocatable[name]
    ]


class _Alike(NamedTuple):
    """Running pods that only their names tell apart, in the order of those names."""

    demand: Counter[str]
    pods: list[Pod]


class Residents:
    """The running pods, grouped so that preemption weighs a thousand replicas once."""

    def __init__(self) -> None:
        self._groups: dict[object, _Alike] = {}

    def add(self, pod: Pod, demand: Counter[str]) -> None:
        key = pod.is_critical, pod.priority, pod.qos_class, frozenset(demand.items())
        group = self._groups.setdefault(key, _Alike(demand, []))
        bisect.insort(group.pods, pod, key=lambda each: each.full_name)

    def preempt(self, critical: Pod, short: Sequence[Shortage]) -> list[Pod] | Rejection:
        """Remove the pods that a critical pod preempts, or refuse it if they cannot free enough.

        A class is touched only for what all the classes below it could not free.
        """
        missing = Counter({shortage.resource: shortage.missing for shortage in short})
        lower = [g for g in self._groups.values() if g.pods and _may_preempt(critical, g.pods[0])]
        if beyond_reach := _left_after(missing, lower):
            return _cannot_preempt(beyond_reach)
        victims = []
        for qos_class in (QoSClass.GUARANTEED, QoSClass.BURSTABLE, QoSClass.BEST_EFFORT):
            candidates = [group for group in lower if group.pods[0].qos_class is qos_class]
            lower = [group for group in lower if group.pods[0].qos_class is not qos_class]
            for pod, demand in _take_fewest(candidates, _left_after(missing, lower)):
                victims.append(pod)
                missing -= demand
        return victims


def _may_preempt(critical: Pod, other: Pod) -> bool:
    if not other.is_critical:
        return True
    mine, theirs = critical.priority, other.priority
    return mine is not None and theirs is not None and mine > theirs


def _left_after(missing: Counter[str], freed: Sequence[_Alike]) -> Counter[str]:
    return missing - Counter({n: sum(g.demand[n] * len(g.pods) for g in freed) for n in missing})


def _take_fewest(groups: list[_Alike], missing: Counter[str]) -> Iterator[tuple[Pod, Counter[str]]]:
    """Keep taking the pod that comes closest to covering what is missing; of equals, the least."""

    def distance(group: _Alike) -> tuple[float, int, int, str]:
        demand = group.demand
        uncovered = sum((max(short - demand[n], 0) / short) ** 2 for n, short in missing.items())
        return uncovered, demand["memory"], demand["cpu"], group.pods[0].full_name

    while missing:
        best = min((group for group in groups if group.pods), key=distance)
        missing = missing - best.demand
        yield best.pods.pop(0), best.demand


def _cannot_preempt(missing: Mapping[str, int]) -> Rejection:
    amounts = "".join(f"(res: {name}, q: {amount}), " for name, amount in missing.items())
    sentence = "it is critical, but preempting every pod that it may would leave {resources} short"
    return Rejection(
        status_reason="UnexpectedAdmissionError",
        message=(
            "Unexpected error while attempting to recover from admission failure: preemption: "
            "error finding a set of pods to preempt: no set of running pods found to reclaim "
            f"resources: [{amounts}]"
        ),
        reason=Reason("cannot-preempt", sentence, resources=list(missing)),
    )
