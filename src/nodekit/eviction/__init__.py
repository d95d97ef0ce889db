"""Which pods the kubelet evicts first when a node runs short, and why."""

from nodekit.eviction._admission import Condition, rejection_under_pressure
from nodekit.eviction._order import (
    SortKey,
    default_order,
    largest_excess,
    largest_usage,
    lowest_priority,
    no_stats,
    over_request,
)
from nodekit.eviction._rank import Candidate, rank
from nodekit.eviction._usage import Layout, PodUsage

__all__ = [
    "Candidate",
    "Condition",
    "Layout",
    "PodUsage",
    "SortKey",
    "default_order",
    "largest_excess",
    "largest_usage",
    "lowest_priority",
    "no_stats",
    "over_request",
    "rank",
    "rejection_under_pressure",
]
