"""CPU topology, allocation, NUMA alignment and the kubelet's CPU checkpoint."""

from typing import TYPE_CHECKING

from nodekit._support.lazy import lazy_exports

__all__ = [
    "CPU",
    "Admission",
    "Alignment",
    "Assignment",
    "CPUManager",
    "CheckpointError",
    "CheckpointFile",
    "ContainerDemand",
    "Demand",
    "Diagnosis",
    "HintProvider",
    "NotEnoughCPUsError",
    "Placement",
    "Policy",
    "Scope",
    "Settings",
    "State",
    "StateStore",
    "Topology",
    "TopologyChange",
    "TopologyPolicy",
    "TopologyWatcher",
    "allowed_cpus",
    "cpu_demand",
    "cpu_hints",
    "decode_checkpoint",
    "diagnose",
    "discover_topology",
    "encode_checkpoint",
    "merge_hints",
    "pin_process",
    "synthetic_topology",
    "take_cpus",
]

if TYPE_CHECKING:
    from nodekit.cpumanager._admission import Admission, HintProvider, Placement
    from nodekit.cpumanager._affinity import allowed_cpus, pin_process
    from nodekit.cpumanager._checkpoint_file import CheckpointFile
    from nodekit.cpumanager._checkpoint_format import decode_checkpoint, encode_checkpoint
    from nodekit.cpumanager._cpu_hints import cpu_hints
    from nodekit.cpumanager._demand import ContainerDemand, Demand, cpu_demand
    from nodekit.cpumanager._diagnosis import Diagnosis, diagnose
    from nodekit.cpumanager._discover import discover_topology
    from nodekit.cpumanager._hotplug import TopologyChange, TopologyWatcher
    from nodekit.cpumanager._manager import CPUManager, StateStore
    from nodekit.cpumanager._merge import Alignment, TopologyPolicy, merge_hints
    from nodekit.cpumanager._settings import Policy, Scope, Settings
    from nodekit.cpumanager._state import Assignment, CheckpointError, State
    from nodekit.cpumanager._synthetic import synthetic_topology
    from nodekit.cpumanager._take import NotEnoughCPUsError, take_cpus
    from nodekit.cpumanager._topology import CPU, Topology
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        "._topology",
        "._synthetic",
        "._discover",
        "._affinity",
        "._take",
        "._cpu_hints",
        "._merge",
        "._settings",
        "._demand",
        "._state",
        "._diagnosis",
        "._admission",
        "._manager",
        "._checkpoint_format",
        "._checkpoint_file",
        "._hotplug",
    )
