"""Sort keys: the kubelet's, and some for pressure and growth. A lower key is evicted sooner."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import attrs

from nodekit._errors import expected
from nodekit._stats import Summary
from nodekit._support.frozen import FrozenDict
from nodekit._thresholds import Signal
from nodekit.eviction._usage import PodUsage

SortKey: TypeAlias = Callable[[PodUsage], Any]

_NANOS = 10**9  # A request may be a fraction of a byte, and the kubelet compares it exactly.


def as_order(keys: Iterable[SortKey]) -> tuple[SortKey, ...]:
    """Refuse now what would otherwise fail only once the node is under pressure."""
    order = tuple(keys)
    for key in order:
        if not callable(key) or isinstance(key, type):
            raise expected("a sort key: a function, or an instance such as FastestGrowth()", key)
    return order


def no_stats(pod: PodUsage) -> bool:
    """Pods whose usage is unknown go first."""
    return pod.stats is not None


def over_request(pod: PodUsage) -> bool:
    """Pods that use more than they request go first. Nobody requests inodes."""
    return pod.usage * _NANOS <= (0 if pod.resource == "inodes" else pod.request.nanos)


def lowest_priority(pod: PodUsage) -> int:
    """Pods of lower priority go first. A missing priority is 0."""
    return pod.pod.priority or 0


def largest_excess(pod: PodUsage) -> int:
    """Pods with more usage beyond their request go first.

    For inodes, this subtracts a request in bytes from a count, as the kubelet does.
    """
    return pod.request.nanos - pod.usage * _NANOS if pod.stats else 0


def largest_usage(pod: PodUsage) -> int:
    """Pods that use more go first, whatever they request."""
    return -pod.usage


def highest_pressure(pod: PodUsage) -> float:
    """Pods that stall more on memory go first: the mean of `full` avg10 and avg60.

    Pods whose pressure is unknown go last.
    """
    memory = pod.stats.memory if pod.stats else None
    stall = memory.pressure.full if memory and memory.pressure else None
    if stall is None or stall.avg10 is None or stall.avg60 is None:
        return math.inf
    return -(stall.avg10 + stall.avg60) / 2


def most_swap(pod: PodUsage) -> int:
    """Pods that use more swap go first."""
    return -((pod.stats and pod.stats.swap and pod.stats.swap.usage_bytes) or 0)


@attrs.frozen
class FastestGrowth:
    """A sort key: pods whose working set is furthest above its moving average go first.

    An `EvictionManager` keeps the averages for any such key in its orders. With `rank` alone,
    pass the key that `after` returns.
    """

    _averages: Mapping[str, float] = FrozenDict()

    def after(self, summary: object) -> FastestGrowth:
        """Return the key once this reading is in the averages. A pod's first starts its own."""
        averages = {}
        for pod in Summary.from_object(summary).pods:
            if pod.memory and (usage := pod.memory.working_set_bytes) is not None:
                averages[pod.uid] = 0.75 * self._averages.get(pod.uid, usage) + 0.25 * usage
        return FastestGrowth(FrozenDict(averages))

    def __call__(self, pod: PodUsage) -> float:
        memory = pod.stats.memory if pod.stats else None
        average = self._averages.get(pod.stats.uid) if pod.stats else None
        return -(memory.working_set_bytes or 0) / average if memory and average else 0.0


def default_order(signal: Signal | str = Signal.MEMORY) -> list[SortKey]:
    """Return the kubelet's keys for a signal, most significant first.

    >>> [key.__name__ for key in default_order("memory.available")]
    ['no_stats', 'over_request', 'lowest_priority', 'largest_excess']
    """
    if Signal(signal) is Signal.PIDS:
        return [lowest_priority, no_stats, largest_usage]
    return [no_stats, over_request, lowest_priority, largest_excess]
