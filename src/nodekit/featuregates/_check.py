"""The answer to "would it start with these gates, and what would be different?"."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import attrs

from nodekit._reason import Reason
from nodekit.featuregates._problem import GateProblem
from nodekit.featuregates._rules import Resolution

if TYPE_CHECKING:
    from nodekit.featuregates._gates import FeatureGates


@attrs.frozen(kw_only=True)
class GateCheck:
    """What would stop the kubelet, and what would change unasked.

    Attributes:
        gates: The result, without the refused values. Its dependencies may be unmet.
        flips: After an upgrade, a reason for each gate that changes although nobody named it.
            The codes are `default-flips`, `group-flips` and `new-gate`, and the facts include
            `gate` and its new value, `enabled`.
    """

    gates: FeatureGates
    problems: tuple[GateProblem, ...]
    flips: tuple[Reason, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether the kubelet would accept the gates."""
        return not self.problems

    def __str__(self) -> str:
        verdict = f"{self.gates.version} {'accepts' if self.ok else 'refuses'} these gates"
        return "\n  ".join(map(str, (verdict, *self.problems, *self.flips)))

    def to_dict(self) -> dict[str, Any]:
        """Return the version, the verdict, the problems, flips and warnings, ready for JSON."""
        return {
            "version": str(self.gates.version),
            "ok": self.ok,
            "problems": [problem.to_dict() for problem in self.problems],
            "flips": [flip.to_dict() for flip in self.flips],
            "warnings": [warning.to_dict() for warning in self.gates.warnings],
        }


def flips(before: Resolution, after: Resolution) -> Iterator[Reason]:
    """Yield a reason for each gate whose value changes without being set by name."""
    for name, enabled in after.values.items():
        spec = after.registry.spec(name, after.version)
        named = name in after.requests or name in after.refused
        if spec is None or named or enabled == before.values.get(name, False):
            continue
        old, new = before.settings.get(name), after.settings.get(name)
        setting = new or old
        version = min(after.version, after.registry.catalogued or after.version)
        turns = f"{{gate}} turns {'on' if enabled else 'off'} in {{version}}"
        if name not in before.values:
            code = "new-gate"
            template = "{gate} is new and on in {version}, " + (
                "by {group}" if new else "by default"
            )
        elif new:
            code, template = "group-flips", turns + ": at stage {stage}, it follows {group}"
        elif old:
            code, template = "group-flips", turns + ": at stage {stage}, it leaves {group}"
        else:
            code, template = "default-flips", turns + ": the default at stage {stage}"
        yield Reason(
            code,
            template,
            gate=name,
            enabled=enabled,
            version=version,
            stage=spec.stage,
            locked=spec.locked,
            group=setting.group if setting else None,
        )
