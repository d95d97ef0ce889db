"""The CPU manager's answer about one pod."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

import attrs

from nodekit._cpuset import CPUSet
from nodekit._errors import printable
from nodekit._hints import Hint, ResourceHints
from nodekit._pod import Container, Pod
from nodekit._reason import Reason, Rejection
from nodekit.cpumanager._merge import Alignment
from nodekit.cpumanager._state import State


class HintProvider(Protocol):
    """Another resource, such as GPUs or NICs, that a pod's CPUs should be close to."""

    def __call__(
        self, pod: Pod, container: Container | None, placed: Mapping[str, Hint], /
    ) -> ResourceHints | None:
        """Return hints by resource name, and change nothing: the pod may yet be refused.

        `container` is `None` in pod scope. `placed` has the merged hints of the pod's earlier
        containers, whose devices are spoken for.
        """


@attrs.frozen(kw_only=True)
class Placement:
    """Where one container runs, and why."""

    cpus: CPUSet | None
    """Its exclusive CPUs, or `None` if it runs on the shared ones."""
    reason: Reason
    """Its code is `kept` for CPUs that it already held, and otherwise as in `ContainerDemand`."""
    alignment: Alignment
    """The NUMA nodes that its CPUs were taken from first."""
    exact: bool = True
    """False if a search stopped at its limit, so that the kubelet might choose other CPUs."""

    def __str__(self) -> str:
        return f"{f'CPUs {self.cpus}' if self.cpus else 'shared CPUs'}: {self.reason}"

    def to_dict(self) -> dict[str, Any]:
        """Return the CPUs, the reason and the alignment, ready for JSON."""
        return {
            "cpus": None if self.cpus is None else str(self.cpus),
            "reason": self.reason.to_dict(),
            "exact": self.exact,
            "alignment": self.alignment.to_dict(),
        }


@attrs.frozen(kw_only=True)
class Admission:
    """The outcome for a pod. It is true if the pod is admitted."""

    pod: Pod = attrs.field(repr=False)
    """The pod, as it was read."""
    placements: Mapping[str, Placement]
    """By container name, in starting order. Empty if the pod is rejected."""
    rejection: Rejection | None
    """Why it is refused, or `None`."""
    state: State = attrs.field(repr=False)
    """The state that follows. A rejected pod holds nothing in it."""

    @property
    def admitted(self) -> bool:
        """Whether every container has a place."""
        return self.rejection is None

    def __bool__(self) -> bool:
        return self.admitted

    def __str__(self) -> str:
        if self.rejection:
            return printable(f"{self.pod.full_name} is rejected with {self.rejection}")
        lines = (f"  {name}: {placement}" for name, placement in self.placements.items())
        return "\n".join(map(printable, [f"{self.pod.full_name} is admitted", *lines]))

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict and the placements, without the state, ready for JSON."""
        return {
            "namespace": self.pod.namespace,
            "name": self.pod.name,
            "admitted": self.admitted,
            "rejection": self.rejection and self.rejection.to_dict(),
            "containers": {name: placed.to_dict() for name, placed in self.placements.items()},
        }
