"""What `doctor` returns."""

from __future__ import annotations

from typing import Any

import attrs

from nodekit._reason import Reason


@attrs.frozen(kw_only=True)
class Finding:
    """Something that is wrong with a node."""

    check: str
    """A stable name for the kind of fault, such as `cgroup-value`."""
    subject: str
    """The pod, container, cgroup or file concerned."""
    message: str
    fix: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.message}. Fix: {self.fix}"

    def to_dict(self) -> dict[str, Any]:
        """Return it as JSON-ready data."""
        return attrs.asdict(self)


@attrs.frozen(kw_only=True)
class Report:
    """The findings, and notes with advice and with what could not be checked."""

    findings: tuple[Finding, ...]
    notes: tuple[Reason, ...]
    pods_checked: int
    containers_checked: int

    @property
    def healthy(self) -> bool:
        """Whether there are no findings."""
        return not self.findings

    def __str__(self) -> str:
        lines = [*map(str, self.findings), *(f"Note: {note}" for note in self.notes)]
        return "\n".join([*["no findings"] * self.healthy, *lines])

    def to_dict(self) -> dict[str, Any]:
        """Return it as JSON-ready data."""
        return {
            "findings": [finding.to_dict() for finding in self.findings],
            "notes": [note.to_dict() for note in self.notes],
            "checked": {"pods": self.pods_checked, "containers": self.containers_checked},
        }
