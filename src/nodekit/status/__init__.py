"""Pod status as the API shows it, from what a container runtime says."""

from typing import TYPE_CHECKING

from nodekit._support.lazy import lazy_exports

__all__ = [
    "ContainerStatus",
    "LocalPod",
    "Phase",
    "PhaseDecision",
    "PodCondition",
    "PodStatus",
    "Running",
    "Settings",
    "StatusManager",
    "Terminated",
    "VersionedStatus",
    "Waiting",
    "build_status",
    "crash_loop_back_off",
    "decide_conditions",
    "decide_phase",
]

if TYPE_CHECKING:
    from nodekit.status._build import build_status
    from nodekit.status._conditions import decide_conditions
    from nodekit.status._container_status import ContainerStatus, Running, Terminated, Waiting
    from nodekit.status._containers import crash_loop_back_off
    from nodekit.status._local import LocalPod
    from nodekit.status._manager import StatusManager, VersionedStatus
    from nodekit.status._phase import PhaseDecision, decide_phase
    from nodekit.status._pod_status import Phase, PodCondition, PodStatus
    from nodekit.status._settings import Settings
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        "._settings",
        "._container_status",
        "._pod_status",
        "._phase",
        "._conditions",
        "._containers",
        "._build",
        "._local",
        "._manager",
    )
