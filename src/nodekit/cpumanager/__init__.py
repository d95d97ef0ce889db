"""CPU topology, with core ids that are unique across the machine."""

from typing import TYPE_CHECKING

from nodekit._support.lazy import lazy_exports

__all__ = ["CPU", "Topology", "discover_topology", "synthetic_topology"]

if TYPE_CHECKING:
    from nodekit.cpumanager._discover import discover_topology
    from nodekit.cpumanager._synthetic import synthetic_topology
    from nodekit.cpumanager._topology import CPU, Topology
else:
    __getattr__, __dir__ = lazy_exports(__name__, "._topology", "._synthetic", "._discover")
