"""The sort keys of the kubelet's eviction orders. A lower key is evicted sooner."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from nodekit._thresholds import Signal
from nodekit.eviction._usage import PodUsage

SortKey: TypeAlias = Callable[[PodUsage], Any]

_NANOS = 10**9  # A request may be a fraction of a byte, and the kubelet compares it exactly.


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


def default_order(signal: Signal | str = Signal.MEMORY) -> list[SortKey]:
    """Return the kubelet's keys for a signal, most significant first.

    >>> [key.__name__ for key in default_order("memory.available")]
    ['no_stats', 'over_request', 'lowest_priority', 'largest_excess']
    """
    if Signal(signal) is Signal.PIDS:
        return [lowest_priority, no_stats, largest_usage]
    return [no_stats, over_request, lowest_priority, largest_excess]
