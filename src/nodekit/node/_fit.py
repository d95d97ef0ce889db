"""Whether a pod's requests fit beside those of the running pods, and who makes way if not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from nodekit._pod import Pod, QoSClass, ResourceList
from nodekit._reason import Reason, Rejection

_CHECKED_FIRST = ("pods", "cpu", "memory", "ephemeral-storage")
_SENTENCES = {
    "pods": "the node already runs {used} of {capacity} pods",
    "cpu": "it requests {requested}m of cpu, with {used}m of {capacity}m taken",
}
_SENTENCE_FOR_SIZES = (
    "it requests {requested:bytes} of {resource}, with {used:bytes} of {capacity:bytes} taken"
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
            reason=Reason("does-not-fit", sentence, **self._asdict()),
        )


def counted(amounts: ResourceList) -> Counter[str]:
    """Turn quantities into the integers that the kubelet adds up."""
    return Counter({n: q.milli_value if n == "cpu" else q.value for n, q in amounts.items()})


def demand(pod: Pod) -> Counter[str]:
    return counted(pod.requests) + Counter(pods=1)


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


def victims(
    critical: Pod, running: Iterable[Pod], short: Sequence[Shortage]
) -> list[Pod] | Rejection:
    """Choose the pods that a critical pod preempts, or refuse it if they cannot free enough.

    A class is touched only for what all the classes below it could not free.
    """
    missing = Counter({shortage.resource: shortage.missing for shortage in short})
    lower = [pod for pod in running if _may_preempt(critical, pod)]
    if beyond_reach := missing - _total(lower):
        return _cannot_preempt(beyond_reach)
    chosen: list[Pod] = []
    for qos_class in (QoSClass.GUARANTEED, QoSClass.BURSTABLE, QoSClass.BEST_EFFORT):
        candidates = [pod for pod in lower if pod.qos_class is qos_class]
        lower = [pod for pod in lower if pod.qos_class is not qos_class]
        chosen += _fewest(candidates, missing - _total(lower) - _total(chosen))
    return chosen


def _may_preempt(critical: Pod, other: Pod) -> bool:
    if not other.is_critical:
        return True
    mine, theirs = critical.priority, other.priority
    return mine is not None and theirs is not None and mine > theirs


def _total(pods: Iterable[Pod]) -> Counter[str]:
    return sum(map(demand, pods), Counter())


def _fewest(candidates: Iterable[Pod], missing: Counter[str]) -> list[Pod]:
    """Keep taking the pod that comes closest to covering what is missing; of equals, the least."""
    demands = {pod: demand(pod) for pod in candidates}

    def distance(pod: Pod) -> tuple[float, int, int, str]:
        left = missing - demands[pod]
        uncovered = sum((amount / missing[name]) ** 2 for name, amount in left.items())
        return uncovered, demands[pod]["memory"], demands[pod]["cpu"], pod.full_name

    chosen = []
    while missing:
        chosen.append(min(demands, key=distance))
        missing = missing - demands.pop(chosen[-1])
    return chosen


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
