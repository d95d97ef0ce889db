"""Why each gate has its value, and what to warn about."""

from __future__ import annotations

from collections.abc import Iterator

from nodekit._reason import Reason
from nodekit.featuregates._rules import Resolution, Setting
from nodekit.featuregates._spec import GateSpec, Stage, since
from nodekit.featuregates._state import GateState
from nodekit.featuregates._unknown import unknown_gates


def state(resolution: Resolution, name: str) -> GateState:
    """Return the state of a gate that the set has."""
    registry, setting = resolution.registry, resolution.settings.get(name)
    spec = registry.spec(name, resolution.version)
    if setting:
        reason = _why_set(setting)
    elif spec:
        reason = _why_default(spec)
    else:
        first = registry.histories[name][0].since
        reason = Reason("not-yet-available", "not available before {since}", since=first)
    return GateState(
        name=name,
        enabled=resolution.values[name],
        stage=spec.stage if spec else None,
        default=spec is not None and spec.default,
        locked=spec is not None and spec.locked,
        dependencies=registry.dependencies.get(name, ()),
        source=setting.source if setting else None,
        reason=reason,
    )


def warnings(resolution: Resolution) -> Iterator[Reason]:
    """Yield a warning about the release, then about unknown gates, then about expiring ones."""
    registry = resolution.registry
    if registry.catalogued and registry.catalogued < registry.release:
        template = (
            "Kubernetes {release} is newer than {newest}, the newest release whose feature gates "
            "nodekit knows; the gates and defaults of {newest} stand in for it"
        )
        yield Reason(
            "newer-release", template, release=registry.release, newest=registry.catalogued
        )
    for problem in unknown_gates(registry, resolution.requests):
        suggestion = problem.reason.facts.get("suggestion")
        yield Reason(
            "unknown-gate",
            "{why}; accepted unchecked" + (" (did you mean {suggestion!r}?)" if suggestion else ""),
            gate=problem.gate,
            why=problem.reason,
            suggestion=suggestion,
            source=problem.source,
        )
    for name in sorted(resolution.requests):
        spec = registry.spec(name, resolution.version)
        if spec and spec.stage in (Stage.GA, Stage.DEPRECATED):
            template = "{gate} is at stage {stage} and will be removed; stop setting it"
            source = resolution.requests[name].source
            yield Reason("will-be-removed", template, gate=name, stage=spec.stage, source=source)


def _why_set(setting: Setting) -> Reason:
    where = " in {source}" if setting.source else ""
    if setting.group:
        return Reason("group", "set by {group}" + where, group=setting.group, source=setting.source)
    return Reason("override", "set by name" + where, source=setting.source)


def _why_default(spec: GateSpec) -> Reason:
    code = "locked" if spec.locked else "default"
    template = f"{'locked' if spec.locked else 'the default'} at stage {{stage}}{since(spec)}"
    return Reason(code, template, stage=spec.stage, since=spec.since)
