"""The kubelet's node-level decisions as plain Python values, with the reasons attached.

This package holds the vocabulary. The decisions are in its pieces, each usable alone:
`cpumanager`, `qos`, `eviction`, `pleg` and `featuregates`.
"""

from typing import TYPE_CHECKING

from nodekit._support.lazy import lazy_exports

__all__ = [
    "CPUSet",
    "Clock",
    "Duration",
    "FakeClock",
    "Host",
    "HostError",
    "MissingExtraError",
    "NodekitError",
    "ParseError",
    "Quantity",
    "Reason",
    "ValidationError",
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
    from nodekit._quantity import Quantity
    from nodekit._reason import Reason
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
    )
