"""Which overrides are allowed, and what value they give each gate."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nodekit._errors import ParseError, quote
from nodekit._reason import Reason
from nodekit.featuregates._registry import GROUPS, Registry
from nodekit.featuregates._spec import ALWAYS, GateSpec, Stage
from nodekit.featuregates._version import Version


class Setting(NamedTuple):
    """A value that replaces a gate's default."""

    value: bool
    group: str | None = None  # The pseudo-gate that gave it, unless it was set by name.


def refusals(
    registry: Registry, version: Version, overrides: Mapping[str, bool]
) -> Iterator[ParseError]:
    """Yield a problem for each override that this version does not allow."""
    for name, value in overrides.items():
        if name not in registry.histories:
            yield ParseError(unknown_message(registry, name), code="unknown")
        elif (spec := registry.spec(name, version)) is None:
            yield ParseError(
                f"feature gate {quote(name)} is not yet available at {version}; "
                f"remove it, or use {registry.histories[name][0].since} or later",
                code="not-yet-available",
            )
        elif spec.locked and value != spec.default:
            only = str(spec.default).lower()
            yield ParseError(
                f"feature gate {quote(name)} is locked to {only}{_since(spec)}; "
                f"remove it, or set it to {only}",
                code="locked",
            )


def unknown_message(registry: Registry, name: object) -> str:
    release = "" if registry.release == ALWAYS else f" in {registry.release}"
    return (
        f"there is no feature gate {quote(name)}{release}; "
        "remove it, or check its spelling and case"
    )


def settle(
    registry: Registry,
    version: Version,
    overrides: Mapping[str, bool],
    earlier: Mapping[str, Setting],
) -> dict[str, Setting]:
    """Lay allowed overrides over earlier settings. A name beats its group in any order."""
    groups = {
        stage: Setting(overrides[group], group)
        for group, stage in GROUPS.items()
        if group in overrides
    }
    grouped = {
        name: groups[spec.stage]
        for name in registry.histories
        if (spec := registry.spec(name, version)) and spec.stage in groups
    }
    named = {name: Setting(value) for name, value in overrides.items()}
    # As in the kubelet, a group passes over locks and never changes an earlier setting,
    # even its own: AllAlpha=false does not undo an earlier AllAlpha=true.
    return {**grouped, **earlier, **named}


def unmet_dependencies(registry: Registry, values: Mapping[str, bool]) -> Iterator[ParseError]:
    """Yield a problem for each gate that is on without all that it needs."""
    for name, needs in registry.dependencies.items():
        if values[name] and (missing := [quote(need) for need in needs if not values[need]]):
            yield ParseError(
                f"feature gate {quote(name)} is on, but needs {' and '.join(missing)}; "
                f"turn {'that' if len(missing) == 1 else 'those'} on, or turn {quote(name)} off",
                code="dependency",
            )


def warning(name: str, spec: GateSpec | None) -> Reason | None:
    """Return what to tell someone who sets this gate by name, if anything."""
    if spec is None or spec.stage not in (Stage.GA, Stage.DEPRECATED):
        return None
    template = "{gate} is at stage {stage} and will be removed; stop setting it"
    return Reason("will-be-removed", template, gate=name, stage=spec.stage)


def why(registry: Registry, version: Version, name: str, setting: Setting | None) -> Reason:
    """Return the reason for a gate's value."""
    spec = registry.spec(name, version)
    if spec is None:
        since = registry.histories[name][0].since
        return Reason("not-yet-available", "not available before {since}", since=since)
    if setting and setting.group:
        return Reason("group", "set by {group}", group=setting.group)
    if setting:
        return Reason("override", "set by name")
    code = "locked" if spec.locked else "default"
    template = f"{'locked' if spec.locked else 'the default'} at stage {{stage}}{_since(spec)}"
    return Reason(code, template, stage=spec.stage, since=spec.since)


def _since(spec: GateSpec) -> str:
    return "" if spec.since == ALWAYS else f" since {spec.since}"
