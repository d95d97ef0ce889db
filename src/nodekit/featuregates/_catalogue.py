"""Reads Kubernetes' own gates from `catalogue/`: one file a release, one line a gate."""

from __future__ import annotations

import functools

from nodekit._errors import expected
from nodekit.featuregates._registry import Declarations, Dependencies
from nodekit.featuregates._spec import GateSpec
from nodekit.featuregates._version import Version

KUBERNETES_RELEASES = ("1.32", "1.33", "1.34", "1.35", "1.36")


@functools.cache
def load(release: Version) -> tuple[Declarations, Dependencies]:
    """Return the gates of one release and their dependencies."""
    import pkgutil  # Slow to import, and programs with their own gates never need it.

    if str(release) not in KUBERNETES_RELEASES:
        what = f"a Kubernetes release from {KUBERNETES_RELEASES[0]} to {KUBERNETES_RELEASES[-1]}"
        raise expected(what, str(release), code="unknown-release")
    data = pkgutil.get_data(__package__, f"catalogue/{release}.txt")
    assert data is not None  # Only a loader that cannot read package data returns None.

    gates, dependencies = {}, {}
    for line in data.decode().splitlines():
        if not line.startswith("#"):
            history, _, needs = line.partition(" needs ")
            name, *specs = history.split()
            gates[name] = [_parse_spec(spec) for spec in specs]
            if needs:
                dependencies[name] = needs.split()
    return gates, dependencies


def _parse_spec(text: str) -> GateSpec:
    since, stage, *flags = text.split(":")
    return GateSpec(stage, default="on" in flags, locked="locked" in flags, since=since)
