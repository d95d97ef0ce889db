"""What a new status keeps from the one before it."""

from __future__ import annotations

from datetime import datetime

import attrs

from nodekit._reason import Reason
from nodekit.status._pod_status import PodCondition, PodStatus

KUBELET_CONDITIONS = frozenset(
    {"PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"}
)


def keep_terminal_phase(status: PodStatus, previous: PodStatus) -> PodStatus:
    if not previous.phase.is_terminal:
        return status
    why = status.why
    if status.phase is not previous.phase:
        why = Reason("already-terminal", "a pod never leaves {phase}", phase=previous.phase)
        status = attrs.evolve(status, reason="", message="")
    return attrs.evolve(
        status,
        phase=previous.phase,
        reason=status.reason or previous.reason,
        message=status.message or previous.message,
        why=why,
    )


def keep_times(status: PodStatus, previous: PodStatus, now: datetime) -> PodStatus:
    def timed(condition: PodCondition) -> PodCondition:
        if condition.type not in KUBELET_CONDITIONS and condition.last_transition_time:
            return condition  # Its owner has timed it.
        old = previous.condition(condition.type)
        since = old.last_transition_time if old and old.status == condition.status else None
        return attrs.evolve(condition, last_transition_time=since or now)

    return attrs.evolve(
        status,
        conditions=map(timed, status.conditions),
        start_time=previous.start_time or status.start_time or now,
    )
