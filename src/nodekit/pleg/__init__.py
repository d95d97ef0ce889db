"""The health of a loop that lists pods, judged as the kubelet judges its PLEG."""

from nodekit.pleg._health import RelistHealth
from nodekit.pleg._verdict import HealthVerdict

__all__ = ["HealthVerdict", "RelistHealth"]
