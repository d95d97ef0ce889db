"""What the probes so far add up to."""

from __future__ import annotations

from typing import Any

import attrs

from nodekit._errors import printable
from nodekit._pod import Pod
from nodekit._reason import Reason
from nodekit.probes._result import ProbeKind, ProbeResult


@attrs.frozen(kw_only=True)
class Restart:
    """A run of a container that should be stopped. Its restart policy says what follows."""

    container: str
    container_id: str
    kind: ProbeKind
    grace_seconds: int
    reason: Reason

    def __str__(self) -> str:
        return printable(f"restart {self.container}: {self.reason}")

    def to_dict(self) -> dict[str, Any]:
        """Return it as plain data, ready for JSON."""
        plain = {"kind": str(self.kind), "reason": self.reason.to_dict()}
        return attrs.asdict(self, recurse=False) | plain


@attrs.frozen(kw_only=True)
class ContainerVerdict:
    """Where one container stands, going by its probes."""

    name: str
    started: bool
    ready: bool
    restart: Restart | None
    reason: Reason
    """Why it is ready, or is not."""
    problems: tuple[str, ...] = ()
    """What is wrong with the specs of its probes. A faulty probe is never run."""

    def __str__(self) -> str:
        state = "ready" if self.ready else "not ready"
        faults = "".join(f"; faulty probe: {each}" for each in self.problems)
        line = printable(f"{self.name} is {state}: {self.reason}{faults}")
        return f"{line}; {self.restart}" if self.restart else line

    def to_dict(self) -> dict[str, Any]:
        """Return it as plain data, ready for JSON."""
        plain = {"restart": self.restart and self.restart.to_dict(), "problems": [*self.problems]}
        return attrs.asdict(self, recurse=False) | plain | {"reason": self.reason.to_dict()}


@attrs.frozen(kw_only=True)
class Verdict:
    """Where a pod's sidecars and app containers stand."""

    pod: Pod = attrs.field(repr=lambda pod: f"<Pod {pod.full_name}>")
    containers: tuple[ContainerVerdict, ...]

    @property
    def started(self) -> tuple[str, ...]:
        """The names for `started=` of `StatusManager.update`."""
        return tuple(each.name for each in self.containers if each.started)

    @property
    def ready(self) -> tuple[str, ...]:
        """The names for `ready=` of `StatusManager.update`."""
        return tuple(each.name for each in self.containers if each.ready)

    @property
    def restarts(self) -> tuple[Restart, ...]:
        """Each stays here until its run is seen to have ended."""
        return tuple(each.restart for each in self.containers if each.restart)

    def __str__(self) -> str:
        return "\n".join(f"{printable(self.pod.full_name)}: {each}" for each in self.containers)

    def to_dict(self) -> dict[str, Any]:
        """Return it as plain data, ready for JSON."""
        return {
            "namespace": self.pod.namespace,
            "name": self.pod.name,
            "uid": self.pod.uid,
            "containers": [each.to_dict() for each in self.containers],
        }


@attrs.frozen(kw_only=True)
class Report:
    """A result, and what came of it."""

    result: ProbeResult
    verdict: Verdict
    changed: bool
    """Whether this result changed `started`, `ready` or `restarts`."""
    restart: Restart | None
    """The restart that this very result called for, so it is reported once."""

    def __str__(self) -> str:
        if self.restart:
            return f"{printable(self.result.pod.full_name)}: {self.restart}"
        return str(self.result)

    def to_dict(self) -> dict[str, Any]:
        """Return it as plain data, ready for JSON."""
        return {
            "result": self.result.to_dict(),
            "verdict": self.verdict.to_dict(),
            "changed": self.changed,
            "restart": self.restart and self.restart.to_dict(),
        }
