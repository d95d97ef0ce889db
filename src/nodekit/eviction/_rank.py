"""Ranking pods for eviction, and saying what placed each one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from nodekit._pod import Pod, active_pods
from nodekit._reason import Reason
from nodekit._stats import Summary
from nodekit._thresholds import Signal
from nodekit.eviction import _order
from nodekit.eviction._order import SortKey
from nodekit.eviction._rules import KUBELET, Rules
from nodekit.eviction._usage import Layout, PodUsage, measure

TIE = "tie"
ALONE = "only_pod"


@attrs.frozen(repr=False)
class Candidate:
    """A pod's place in a ranking."""

    _ranking: tuple[Sequence[PodUsage], Sequence[SortKey]] = attrs.field(hash=False)
    index: int
    """0 for the first victim."""

    @property
    def measured(self) -> PodUsage:
        """The usage and request that the pod was ranked by."""
        return self._ranking[0][self.index]

    @property
    def pod(self) -> Pod:
        """The pod that was ranked."""
        return self.measured.pod

    @property
    def key(self) -> tuple[Any, ...]:
        """What each sort key returned. Pods with equal keys tie, and go by name."""
        return tuple(key(self.measured) for key in self._ranking[1])

    @property
    def rule(self) -> Reason:
        """The rule that puts the pod before the next one, or the last pod after the previous.

        The code is that sort key's name, `tie` if no key separates the two, or `only_pod`.
        """
        ranked, order = self._ranking
        if len(ranked) == 1:
            return Reason(ALONE, "the only pod")
        is_last = self.index == len(ranked) - 1
        other = ranked[self.index + (-1 if is_last else 1)]
        key = next((key for key in order if key(self.measured) != key(other)), None)
        name = TIE if key is None else getattr(key, "__name__", type(key).__name__)
        because = _BECAUSE[name][is_last] if name in _BECAUSE else "by {key}"
        template = f"{'after' if is_last else 'before'} {{other}}: {because}"
        return Reason(name, template, other=_name_beside(other.pod, self.pod), key=name)

    @property
    def reason(self) -> Reason:
        """The pod's figures, and then its `rule`, whose code this has too."""
        own, rule = self.measured, self.rule
        figures = _FIGURES[own.resource] if own.stats else "no stats"
        spared = ", critical (spared)" if own.pod.is_critical else ""
        return Reason(
            rule.code,
            f"{figures}, priority {{priority}}{spared}; {{placement}}",
            usage=own.usage if own.stats else None,
            request=own.request.value,
            priority=own.pod.priority or 0,
            placement=str(rule),
        )

    def __str__(self) -> str:
        return f"{self.pod.full_name}: {self.reason}"

    def __repr__(self) -> str:
        return f"<Candidate {self.index}: {self.pod.full_name}>"

    def to_dict(self) -> dict[str, Any]:
        """Return it as JSON-ready data."""
        reason = self.reason
        return {
            "namespace": self.pod.namespace,
            "name": self.pod.name,
            "reason": str(reason),
            **{name: reason.facts[name] for name in ("usage", "request", "priority")},
            "rule": reason.code,
            "critical": self.pod.is_critical,
        }


_FIGURES = {
    "memory": "uses {usage:bytes}, requests {request:bytes}",
    "ephemeral-storage": "uses {usage:bytes} of disk, requests {request:bytes}",
    "inodes": "uses {usage} inodes, requests {request:bytes} of disk",
    "pids": "runs {usage} processes",
}
# For each rule: why a pod comes before its neighbour, and why after.
_BECAUSE = {
    _order.no_stats.__name__: ("its usage is unknown", "its usage is known"),
    _order.over_request.__name__: ("it is over its request", "it is within its request"),
    _order.lowest_priority.__name__: ("lower priority", "higher priority"),
    _order.largest_excess.__name__: ("more usage minus request", "less usage minus request"),
    _order.largest_usage.__name__: ("larger usage", "smaller usage"),
    _order.highest_pressure.__name__: ("more memory pressure", "less memory pressure"),
    _order.most_swap.__name__: ("more swap", "less swap"),
    _order.FastestGrowth.__name__: ("faster growth", "slower growth"),
    TIE: ("a tie, broken by name", "a tie, broken by name"),
}


def rank(
    pods: object,
    summary: object,
    *,
    signal: Signal | str = Signal.MEMORY,
    layout: Layout | str = Layout.SINGLE,
    order: Iterable[SortKey] | None = None,
    rules: Rules = KUBELET,
) -> list[Candidate]:
    """Rank pods for eviction, first victim first. The order of the input never matters.

    Critical pods are ranked like any other, as the kubelet does before it skips them.

    Args:
        pods: A PodList, or an iterable of anything that `Pod.from_object` reads. Finished pods
            are left out.
        summary: Their usage, as anything that `Summary.from_object` reads.
        signal: What the node is short of.
        layout: Which usage counts against which file system, for disk signals.
        order: Sort keys, most significant first. The default is `default_order(signal)`.
        rules: Where to depart from the kubelet in measuring usage and requests.
    """
    signal = Signal(signal)
    keys = tuple(_order.default_order(signal) if order is None else order)
    ranked = measure(active_pods(pods), Summary.from_object(summary), signal, Layout(layout), rules)
    # Stable sorts, least significant first, are quicker than one sort on tuples.
    for key in (_identity, *reversed(keys)):
        ranked.sort(key=key)
    ranking = (tuple(ranked), keys)
    return [Candidate(ranking, index) for index in range(len(ranked))]


def _name_beside(other: Pod, pod: Pod) -> str:
    return other.full_name if other.name == pod.name else other.name


def _identity(measured: PodUsage) -> str:
    pod = measured.pod
    return f"{pod.namespace}\0{pod.name}\0{pod.uid}"
