"""The one way to change a set in place, for tests of code that already holds it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from nodekit._errors import raise_problems
from nodekit.featuregates._gates import FeatureGates
from nodekit.featuregates._overrides import OverridesLike
from nodekit.featuregates._unknown import diagnose


@contextlib.contextmanager
def override_gates(gates: FeatureGates, overrides: OverridesLike) -> Iterator[FeatureGates]:
    """Make this one set read as `gates.with_overrides(overrides)` until the block ends.

    Every thread and task that holds the set sees the change, and no other set does.

    >>> gates = FeatureGates.kubernetes()
    >>> with override_gates(gates, "MemoryQoS=true"):
    ...     gates["MemoryQoS"]
    True
    >>> gates["MemoryQoS"]
    False

    Raises:
        ParseError: As `with_overrides` does, and for any name that the set does not have.
    """
    layer = gates.with_overrides(overrides, source="override_gates")._resolution
    # Even a set that allows unknown gates must keep its names, because it hashes by them.
    added = (name for name in layer.values if name not in gates)
    raise_problems([diagnose(layer.registry, name).to_error() for name in added])
    gates._layers.append(layer)
    try:
        yield gates
    finally:
        gates._layers.remove(layer)  # Not pop(): threads and tasks can leave in any order.
