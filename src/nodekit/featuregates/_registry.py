"""The gates that a program declares, before anyone sets them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import attrs

from nodekit._errors import ParseError, expected, quote, raise_problems
from nodekit.featuregates._spec import GateSpec, Stage
from nodekit.featuregates._version import Version

Declarations: TypeAlias = Mapping[str, GateSpec | Sequence[GateSpec]]
Dependencies: TypeAlias = Mapping[str, str | Iterable[str]]

# The pseudo-gates of every set, and the stage that each one switches.
GROUPS = {"AllAlpha": Stage.ALPHA, "AllBeta": Stage.BETA}


@attrs.frozen
class Registry:
    """Each gate's specs, oldest first, and the gates that it needs."""

    release: Version
    histories: Mapping[str, Sequence[GateSpec]]
    dependencies: Mapping[str, tuple[str, ...]]
    catalogued: Version | None = None  # For Kubernetes' gates, the release whose list this is.
    allow_unknown: bool = False

    def spec(self, name: str, version: Version) -> GateSpec | None:
        """Return the spec in force, or None if the gate is unknown or comes after this version."""
        for spec in reversed(self.histories.get(name, ())):
            if spec.since <= version:
                return spec
        return None

    def default(self, name: str, version: Version) -> bool:
        spec = self.spec(name, version)
        return spec is not None and spec.default


def declare(
    gates: Declarations,
    dependencies: Dependencies,
    release: Version | str | None,
) -> Registry:
    """Check a program's declarations, and add the pseudo-gates to them."""
    if not isinstance(gates, Mapping):
        raise expected("a mapping of gate names to GateSpecs", gates)
    histories = {
        name: tuple(specs) if isinstance(specs, Sequence) else (specs,)
        for name, specs in gates.items()
    }
    needs = {
        name: (needed,) if isinstance(needed, str) else tuple(needed)
        for name, needed in dependencies.items()
    }
    faults = [f"gate {quote(name)} {fault}" for name, fault in _faults(histories, needs)]
    raise_problems([ParseError(fault, code="invalid-gate") for fault in faults])

    histories.update({name: (GateSpec(stage),) for name, stage in GROUPS.items()})
    if release is None:
        release = max(specs[-1].since for specs in histories.values())
    return Registry(Version(release), dict(sorted(histories.items())), needs)


def _faults(
    histories: Mapping[str, Sequence[GateSpec]], needs: Mapping[str, Sequence[str]]
) -> Iterator[tuple[str, str]]:
    for name, specs in histories.items():
        if name in GROUPS:
            yield name, "is part of every set; choose another name"
        elif not isinstance(name, str) or not re.fullmatch(r"[^\s,=]+", name):
            yield name, "needs a name that is text without spaces, ',' or '='"
        if not specs or not all(isinstance(spec, GateSpec) for spec in specs):
            yield name, "needs a GateSpec, such as GateSpec('alpha'), or a list of them"
        elif any(a.since >= b.since for a, b in itertools.pairwise(specs)):
            yield name, "needs its specs oldest first, each with a later `since`"
    for name in dict.fromkeys(itertools.chain(needs, *needs.values())):
        if name not in histories:
            yield name, "is named in `dependencies`; declare it, or remove it there"
