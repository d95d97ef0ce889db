"""Reads Kubernetes' own gates from `catalogue/`: one file a release, one line a gate."""

from __future__ import annotations

import functools

import attrs

from nodekit._errors import ParseError, expected
from nodekit.featuregates._registry import Declarations, Dependencies, Registry, declare
from nodekit.featuregates._spec import GateSpec
from nodekit.featuregates._version import Version

KUBERNETES_RELEASES = ("1.32", "1.33", "1.34", "1.35", "1.36")
OLDEST, NEWEST = Version(KUBERNETES_RELEASES[0]), Version(KUBERNETES_RELEASES[-1])


def registry(release: Version, *, allow_unknown: bool) -> Registry:
    """Return a release's gates. The newest list stands in for later releases, if allowed."""
    if release < OLDEST:
        what = f"a Kubernetes release from {OLDEST} on"
        raise expected(what, str(release), code="unknown-release")
    if release > NEWEST and not allow_unknown:
        raise ParseError(
            f"Kubernetes {release} is newer than {NEWEST}, the newest release whose feature gates "
            f"nodekit knows; pass allow_unknown=True to use those of {NEWEST}",
            code="unknown-release",
        )
    listed = min(release, NEWEST)
    declared = declare(*load(listed), release)
    return attrs.evolve(declared, catalogued=listed, allow_unknown=allow_unknown)


@functools.cache
def load(release: Version) -> tuple[Declarations, Dependencies]:
    """Return the gates of one listed release and their dependencies."""
    gates, dependencies = {}, {}
    for line in data_lines(f"catalogue/{release}.txt"):
        history, _, needs = line.partition(" needs ")
        name, *specs = history.split()
        gates[name] = [_parse_spec(spec) for spec in specs]
        if needs:
            dependencies[name] = needs.split()
    return gates, dependencies


def data_lines(path: str) -> list[str]:
    """Return the lines of one of this package's data files, without its comments."""
    import pkgutil  # Slow to import, and programs with their own gates never need it.

    data = pkgutil.get_data(__package__, path)
    assert data is not None  # Only a loader that cannot read package data returns None.
    return [line for line in data.decode().splitlines() if not line.startswith("#")]


def _parse_spec(text: str) -> GateSpec:
    since, stage, *flags = text.split(":")
    return GateSpec(stage, default="on" in flags, locked="locked" in flags, since=since)
