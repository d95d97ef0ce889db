"""The kubelet's node-level decisions as plain Python values, with the reasons attached.

This package holds the vocabulary. The decisions are in its pieces, each usable alone:
`cpumanager`, `qos`, `eviction`, `pleg` and `featuregates`.
"""

from typing import TYPE_CHECKING

from nodekit._support.lazy import lazy_exports

__all__ = [
    "CPUSet",
    "Clock",
    "Container",
    "ContainerKind",
    "ContainerStats",
    "Duration",
    "FakeClock",
    "FilesystemStats",
    "Host",
    "HostError",
    "MemoryStats",
    "MissingExtraError",
    "NodeStats",
    "NodekitError",
    "ParseError",
    "Percentage",
    "PidStats",
    "Pod",
    "PodStats",
    "QoSClass",
    "Quantity",
    "Reason",
    "ResourceList",
    "Resources",
    "Signal",
    "Summary",
    "Threshold",
    "ValidationError",
    "Volume",
    "parse_thresholds",
]

if TYPE_CHECKING:
    from nodekit._clock import Clock, FakeClock
    from nodekit._cpuset import CPUSet
    from nodekit._duration import Duration
    from nodekit._errors import (
        HostError,
        MissingExtraError,
        NodekitError,
        ParseError,
        ValidationError,
    )
    from nodekit._host import Host
    from nodekit._pod import (
        Container,
        ContainerKind,
        Pod,
        QoSClass,
        ResourceList,
        Resources,
        Volume,
    )
    from nodekit._quantity import Quantity
    from nodekit._reason import Reason
    from nodekit._stats import (
        ContainerStats,
        FilesystemStats,
        MemoryStats,
        NodeStats,
        PidStats,
        PodStats,
        Summary,
    )
    from nodekit._thresholds import Percentage, Signal, Threshold, parse_thresholds
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        "._errors",
        "._quantity",
        "._cpuset",
        "._duration",
        "._clock",
        "._reason",
        "._host",
        "._pod",
        "._thresholds",
        "._stats",
    )
