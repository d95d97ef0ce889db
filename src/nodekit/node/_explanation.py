"""What `explain` returns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from nodekit._cpuset import CPUSet
from nodekit._pod import Container, Pod
from nodekit._reason import Reason, Rejection
from nodekit._thresholds import Signal
from nodekit.cpumanager import Placement, State
from nodekit.eviction import Candidate, ThresholdStatus
from nodekit.node._node import Node
from nodekit.qos import Allocatable, OOMScore


@attrs.frozen(kw_only=True)
class CgroupFiles:
    """A cgroup as it would be found on the node."""

    path: str
    files: Mapping[str, str]
    """Each kernel file that is set, with the text that it would read back as."""
    reasons: tuple[Reason, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return it as JSON-ready data."""
        reasons = [reason.to_dict() for reason in self.reasons]
        return {"path": self.path, "files": dict(self.files), "reasons": reasons}


@attrs.frozen(kw_only=True)
class ContainerOutcome:
    """What one container would get."""

    container: Container
    oom_score: OOMScore
    files: Mapping[str, str]
    """As in `CgroupFiles`. The runtime chooses the path. Empty if its pod does not run."""
    placement: Placement | None
    """Its exclusive CPUs, or why it has none. `None` if its pod does not run."""

    @property
    def exclusive_cpus(self) -> CPUSet | None:
        """The CPUs that it has to itself, if any."""
        return self.placement.cpus if self.placement else None

    def to_dict(self) -> dict[str, Any]:
        """Return it as JSON-ready data."""
        return {
            "name": self.container.name,
            "kind": str(self.container.kind),
            "exclusive_cpus": str(self.exclusive_cpus) if self.exclusive_cpus else None,
            "placement": self.placement and self.placement.to_dict(),
            "oom_score_adj": self.oom_score.value,
            "oom_reason": self.oom_score.reason.to_dict(),
            "files": dict(self.files),
        }


@attrs.frozen(kw_only=True)
class PodOutcome:
    """What one pod would get."""

    pod: Pod
    finished: bool
    """Whether it had already ended, and so was not judged."""
    rejection: Rejection | None
    preempts: tuple[Pod, ...]
    """The pods that are killed to make room for this critical one."""
    preempted_by: Pod | None
    cgroup: CgroupFiles | None
    """`None` if the pod does not run."""
    containers: tuple[ContainerOutcome, ...]

    @property
    def admitted(self) -> bool:
        """Whether the node takes the pod."""
        return self.rejection is None

    def to_dict(self) -> dict[str, Any]:
        """Return it as JSON-ready data."""
        return {
            "namespace": self.pod.namespace,
            "name": self.pod.name,
            "uid": self.pod.uid,
            "admitted": self.admitted,
            "reason": self.rejection and self.rejection.status_reason,
            "message": self.rejection and self.rejection.message,
            "rejection": self.rejection and self.rejection.reason.to_dict(),
            "runs": self.cgroup is not None,
            "finished": self.finished,
            "preempts": [victim.full_name for victim in self.preempts],
            "preempted_by": self.preempted_by and self.preempted_by.full_name,
            "qos_class": str(self.pod.qos_class),
            "qos_reason": self.pod.qos_reason.to_dict(),
            "cgroup": self.cgroup and self.cgroup.to_dict(),
            "containers": [container.to_dict() for container in self.containers],
        }


@attrs.frozen(kw_only=True)
class Explanation:
    """What a node would do with a list of pods."""

    node: Node
    allocatable: Allocatable
    levels: Mapping[str, CgroupFiles]
    """`kubepods`, `burstable` and `besteffort`."""
    pods: tuple[PodOutcome, ...]
    cpu_state: State
    """The CPU manager's state once all the pods have arrived."""
    reserved_cpus: CPUSet
    thresholds: tuple[ThresholdStatus, ...]
    signal: Signal
    ranking: tuple[Candidate, ...] | None
    """The eviction order for `signal`, or `None` if usage is unknown."""
    notes: tuple[Reason, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return it as JSON-ready data."""
        document = {
            "assumptions": {name: fact.to_dict() for name, fact in self.node.assumptions.items()},
            "node": self.allocatable.to_dict(),
            "levels": {name: level.to_dict() for name, level in self.levels.items()},
            "pods": [pod.to_dict() for pod in self.pods],
            "cpu_manager": self.cpu_state.to_dict() | {"reserved": str(self.reserved_cpus)},
            "thresholds": [status.to_dict() for status in self.thresholds],
            "notes": [note.to_dict() for note in self.notes],
        }
        if self.ranking is None:
            return document
        ranking = [entry.to_dict() for entry in self.ranking]
        return document | {"eviction": {"signal": str(self.signal), "ranking": ranking}}
