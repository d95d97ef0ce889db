"""One gate's value, and why it has it."""

from __future__ import annotations

from typing import Any

import attrs

from nodekit._reason import Reason
from nodekit.featuregates._spec import Stage


@attrs.frozen(kw_only=True)
class GateState:
    """One gate as a set sees it. It is true if the gate is on.

    Attributes:
        stage: None if the gate is unknown, or not yet available at the set's version.
        dependencies: The gates that must be on while this one is.
        source: The name of the source that set it, itself or through `AllAlpha` or `AllBeta`.
        reason: Its code is `default`, `locked`, `override`, `group` or `not-yet-available`.
    """

    name: str
    enabled: bool
    stage: Stage | None
    default: bool
    locked: bool
    dependencies: tuple[str, ...]
    source: str | None
    reason: Reason

    def __bool__(self) -> bool:
        return self.enabled

    def __str__(self) -> str:
        return f"{self.name} is {'on' if self.enabled else 'off'}: {self.reason}"

    def to_dict(self) -> dict[str, Any]:
        """Return every field, ready for JSON."""
        return {
            "name": self.name,
            "enabled": self.enabled,
            "stage": self.stage and str(self.stage),
            "default": self.default,
            "locked": self.locked,
            "dependencies": list(self.dependencies),
            "source": self.source,
            "reason": self.reason.to_dict(),
        }
