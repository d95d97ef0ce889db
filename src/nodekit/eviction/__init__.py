"""Which pods the kubelet evicts when a node runs short, when, and why."""

from typing import TYPE_CHECKING

from nodekit._support.lazy import lazy_exports

__all__ = [
    "Candidate",
    "CgroupEvictor",
    "Condition",
    "Decision",
    "Detector",
    "Eviction",
    "EvictionManager",
    "FastestGrowth",
    "Layout",
    "Monitor",
    "Observation",
    "PodUsage",
    "Reading",
    "Reclaim",
    "Relief",
    "Rules",
    "Settings",
    "SortKey",
    "ThresholdStatus",
    "check_thresholds",
    "default_order",
    "detect_layout",
    "highest_pressure",
    "largest_excess",
    "largest_usage",
    "lowest_priority",
    "most_swap",
    "no_stats",
    "observe",
    "over_request",
    "pressure_above",
    "pressure_rising",
    "rank",
    "rejection_under_pressure",
    "swap_low",
    "victims_to_free",
]

if TYPE_CHECKING:
    from nodekit.eviction._admission import Condition, rejection_under_pressure
    from nodekit.eviction._decision import Decision, Reclaim
    from nodekit.eviction._detectors import (
        Detector,
        Reading,
        pressure_above,
        pressure_rising,
        swap_low,
    )
    from nodekit.eviction._evictor import CgroupEvictor
    from nodekit.eviction._manager import EvictionManager
    from nodekit.eviction._messages import Eviction
    from nodekit.eviction._monitor import Monitor
    from nodekit.eviction._observe import Observation, ThresholdStatus, detect_layout, observe
    from nodekit.eviction._order import (
        FastestGrowth,
        SortKey,
        default_order,
        highest_pressure,
        largest_excess,
        largest_usage,
        lowest_priority,
        most_swap,
        no_stats,
        over_request,
    )
    from nodekit.eviction._rank import Candidate, rank
    from nodekit.eviction._rules import Rules
    from nodekit.eviction._settings import Settings
    from nodekit.eviction._usage import Layout, PodUsage
    from nodekit.eviction._what_if import Relief, check_thresholds, victims_to_free
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        "._usage",
        "._order",
        "._rank",
        "._admission",
        "._observe",
        "._detectors",
        "._settings",
        "._what_if",
        "._decision",
        "._manager",
        "._evictor",
        "._monitor",
    )
