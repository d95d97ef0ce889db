"""Which overrides are allowed, and what value they give each gate."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import attrs

from nodekit._errors import quote
from nodekit._reason import Reason
from nodekit.featuregates._overrides import Request
from nodekit.featuregates._problem import GateProblem
from nodekit.featuregates._registry import GROUPS, Registry
from nodekit.featuregates._spec import since
from nodekit.featuregates._unknown import unknown_gates
from nodekit.featuregates._version import Version


class Setting(NamedTuple):
    """A value that replaces a gate's default."""

    value: bool
    source: str | None
    group: str | None = None  # The pseudo-gate that gave it, unless it was set by name.


@attrs.frozen(eq=False)
class Resolution:
    """All that a set holds."""

    registry: Registry
    version: Version
    requests: Mapping[str, Request]
    refused: Mapping[str, Request]  # Left out here, but another release may accept them.
    settings: Mapping[str, Setting]
    values: Mapping[str, bool]


def resolve(
    registry: Registry,
    version: Version,
    requests: Mapping[str, Request],
    earlier: Mapping[str, Setting],
    *,
    refuse_removed: bool = False,
) -> tuple[Resolution, list[GateProblem]]:
    """Apply the requests that are allowed. Return the result, and a problem for each other."""
    problems = {
        problem.gate: problem
        for problem in unknown_gates(registry, requests)
        if not registry.allow_unknown
        or not isinstance(problem.gate, str)
        or (refuse_removed and problem.reason.code == "removed")
    }
    for name, request in requests.items():
        if name in registry.histories and (problem := _refusal(registry, version, name, request)):
            problems[name] = problem
    refused = {name: request for name, request in requests.items() if name in problems}
    accepted = {name: request for name, request in requests.items() if name not in problems}

    settings = _settle(registry, version, accepted, earlier)
    values = {name: registry.default(name, version) for name in registry.histories}
    values.update((name, setting.value) for name, setting in settings.items())
    resolution = Resolution(registry, version, accepted, refused, settings, values)
    return resolution, [problems[name] for name in refused]


def _refusal(
    registry: Registry, version: Version, name: str, request: Request
) -> GateProblem | None:
    spec = registry.spec(name, version)
    if spec is None:
        first = registry.histories[name][0].since
        template = "feature gate {gate!r} is not yet available at {version}"
        reason = Reason("not-yet-available", template, gate=name, version=version, since=first)
        fix = f"remove it, or use {first} or later"
    elif spec.locked and request.value != spec.default:
        only = str(spec.default).lower()
        template = f"feature gate {{gate!r}} is locked to {only}{since(spec)}"
        reason = Reason("locked", template, gate=name, value=spec.default, since=spec.since)
        fix = f"remove it, or set it to {only}"
    else:
        return None
    return GateProblem(name, reason, fix, source=request.source)


def _settle(
    registry: Registry,
    version: Version,
    requests: Mapping[str, Request],
    earlier: Mapping[str, Setting],
) -> dict[str, Setting]:
    """Lay allowed requests over earlier settings. A name beats its group in any order."""
    groups = {
        stage: Setting(*requests[group], group)
        for group, stage in GROUPS.items()
        if group in requests
    }
    grouped = {
        name: groups[spec.stage]
        for name in registry.histories
        if (spec := registry.spec(name, version)) and spec.stage in groups
    }
    named = {name: Setting(*request) for name, request in requests.items()}
    # As in the kubelet, a group passes over locks and never changes an earlier setting,
    # even its own: AllAlpha=false does not undo an earlier AllAlpha=true.
    return {**grouped, **earlier, **named}


def unmet_dependencies(resolution: Resolution) -> Iterator[GateProblem]:
    """Yield a problem for each gate that is on without all that it needs."""
    values, settings = resolution.values, resolution.settings
    for name, needs in resolution.registry.dependencies.items():
        if values[name] and (missing := [need for need in needs if not values[need]]):
            how = "on" if name in settings else "on by default"
            template = f"feature gate {{gate!r}} is {how}, but needs {{quoted}}"
            quoted = " and ".join(map(quote, missing))
            reason = Reason("dependency", template, gate=name, needs=tuple(missing), quoted=quoted)
            # A gate that is on by default was broken by whoever turned its dependency off.
            sources = (settings[each].source for each in (name, *missing) if each in settings)
            fix = _dependency_fix(resolution, name, missing)
            yield GateProblem(name, reason, fix, source=next(filter(None, sources), None))


def _dependency_fix(resolution: Resolution, name: str, missing: list[str]) -> str:
    def can_be(value: bool, gate: str) -> bool:
        spec = resolution.registry.spec(gate, resolution.version)
        return spec is not None and (not spec.locked or spec.default == value)

    turn_on, turn_off = f"turn {' and '.join(map(quote, missing))} on", f"turn {quote(name)} off"
    if not can_be(False, name):
        return turn_on
    return f"{turn_on}, or {turn_off}" if all(can_be(True, gate) for gate in missing) else turn_off
