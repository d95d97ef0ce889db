"""Feature gates with Kubernetes' rules: the kubelet's own gates, or your program's.

>>> gates = FeatureGates.kubernetes("1.34").with_overrides("MemoryQoS=true")
>>> gates["MemoryQoS"]
True
"""

from nodekit.featuregates._catalogue import KUBERNETES_RELEASES
from nodekit.featuregates._gates import FeatureGates, UnknownGateError
from nodekit.featuregates._spec import GateSpec, Stage
from nodekit.featuregates._state import GateState
from nodekit.featuregates._version import Version

__all__ = [
    "KUBERNETES_RELEASES",
    "FeatureGates",
    "GateSpec",
    "GateState",
    "Stage",
    "UnknownGateError",
    "Version",
]
