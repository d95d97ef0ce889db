"""The ledger's answer about one pod."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from nodekit._cpuset import CPUSet
from nodekit._errors import printable
from nodekit._pod import Pod
from nodekit._reason import Reason, Rejection
from nodekit._support.frozen import FrozenDict


@attrs.frozen(kw_only=True)
class Grant:
    """The devices of one resource that one container gets, and why those."""

    ids: tuple[str, ...]
    reason: Reason

    def __str__(self) -> str:
        return f"{', '.join(self.ids)}: {self.reason}"

    def to_dict(self) -> dict[str, Any]:
        """Return it as plain data, ready for JSON."""
        return {"ids": list(self.ids), "reason": self.reason.to_dict()}


@attrs.frozen(kw_only=True)
class Allocation:
    """The outcome for a pod. It is true if the pod is admitted."""

    pod: Pod = attrs.field(repr=False)
    grants: Mapping[str, Mapping[str, Grant]] = FrozenDict()
    """By container, in starting order, then by resource. Empty if the pod is rejected."""
    cpus: Mapping[str, CPUSet] = FrozenDict()
    """The exclusive CPUs of the containers that have some, if a CPU manager took part."""
    skipped: tuple[str, ...] = ()
    """The extended resources that the pod asks for and the ledger does not track."""
    rejection: Rejection | None = None

    @property
    def admitted(self) -> bool:
        """Whether there is no rejection."""
        return self.rejection is None

    def __bool__(self) -> bool:
        return self.admitted

    def __str__(self) -> str:
        if self.rejection:
            return printable(f"{self.pod.full_name} is rejected with {self.rejection}")
        lines = [f"{self.pod.full_name} is admitted"]
        for name, grants in self.grants.items():
            lines += (f"  {name}: {resource} {grant}" for resource, grant in grants.items())
            lines += [f"  {name}: CPUs {self.cpus[name]}"] if name in self.cpus else []
        lines += (f"  {name} is not tracked here, and is skipped" for name in self.skipped)
        return "\n".join(map(printable, lines))

    def to_dict(self) -> dict[str, Any]:
        """Return it as plain data, ready for JSON."""
        containers = {
            name: {
                "devices": {resource: grant.to_dict() for resource, grant in grants.items()},
                "cpus": str(self.cpus[name]) if name in self.cpus else None,
            }
            for name, grants in self.grants.items()
        }
        return {
            "namespace": self.pod.namespace,
            "name": self.pod.name,
            "admitted": self.admitted,
            "rejection": self.rejection and self.rejection.to_dict(),
            "containers": containers,
            "skipped": list(self.skipped),
        }
