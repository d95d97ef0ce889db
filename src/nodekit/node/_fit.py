"""Whether a pod's requests fit beside those of the running pods, and who makes way if not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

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


Demand: TypeAlias = tuple[Pod, Counter[str]]
"""A pod, and how much of each resource it counts for."""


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


def victims(
    critical: Pod, running: Iterable[Demand], short: Sequence[Shortage]
) -> list[Pod] | Rejection:
    """Choose the pods that a critical pod preempts, or refuse it if they cannot free enough.

    A class is touched only for what all the classes below it could not free.
    """
    missing = Counter({shortage.resource: shortage.missing for shortage in short})
    lower = [(pod, demand) for pod, demand in running if _may_preempt(critical, pod)]
    if beyond_reach := _left_after(missing, lower):
        return _cannot_preempt(beyond_reach)
    chosen: list[Demand] = []
    for qos_class in (QoSClass.GUARANTEED, QoSClass.BURSTABLE, QoSClass.BEST_EFFORT):
        candidates = [each for each in lower if each[0].qos_class is qos_class]
        lower = [each for each in lower if each[0].qos_class is not qos_class]
        chosen += _fewest(candidates, _left_after(missing, lower + chosen))
    return [pod for pod, _ in chosen]


def _may_preempt(critical: Pod, other: Pod) -> bool:
    if not other.is_critical:
        return True
    mine, theirs = critical.priority, other.priority
    return mine is not None and theirs is not None and mine > theirs


def _left_after(missing: Counter[str], freed: Sequence[Demand]) -> Counter[str]:
    return +Counter({n: short - sum(d[n] for _, d in freed) for n, short in missing.items()})


def _fewest(candidates: list[Demand], missing: Counter[str]) -> Iterator[Demand]:
    """Keep taking the pod that comes closest to covering what is missing; of equals, the least."""

    def distance(index: int) -> tuple[float, int, int, str]:
        pod, demand = candidates[index]
        uncovered = sum((max(short - demand[n], 0) / short) ** 2 for n, short in missing.items())
        return uncovered, demand["memory"], demand["cpu"], pod.full_name

    while missing:
        best = candidates.pop(min(range(len(candidates)), key=distance))
        missing = _left_after(missing, [best])
        yield best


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
