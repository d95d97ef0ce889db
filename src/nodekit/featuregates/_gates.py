"""A set of gates and their values."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nodekit._errors import NodekitError, ParseError, expected, raise_problems
from nodekit._reason import Reason
from nodekit._support.frozen import FrozenDict
from nodekit.featuregates import _catalogue, _rules
from nodekit.featuregates._overrides import Overrides, read_overrides
from nodekit.featuregates._registry import Declarations, Dependencies, declare
from nodekit.featuregates._state import GateState
from nodekit.featuregates._version import Version, VersionLike


class UnknownGateError(NodekitError, KeyError):
    """A gate was read that the set does not have."""


class FeatureGates(Mapping[str, bool]):
    """An immutable mapping of gate names, `AllAlpha` and `AllBeta` among them, to values.

    >>> from nodekit.featuregates import GateSpec
    >>> gates = FeatureGates({"Turbo": GateSpec("alpha")})
    >>> gates["Turbo"], gates.with_overrides("Turbo=true")["Turbo"]
    (False, True)

    Args:
        gates: Each gate's spec, or its specs from oldest to newest.
        version: The program's release. By default, the newest that a spec names.
        dependencies: For a gate, the gates that must be on while it is.

    Raises:
        ParseError: With the code `invalid-gate`, or `dependency` if the defaults break one.
    """

    __slots__ = ("_overrides", "_registry", "_settings", "_values", "_version")

    def __init__(
        self,
        gates: Declarations,
        *,
        version: VersionLike | None = None,
        dependencies: Dependencies | None = None,
    ) -> None:
        self._registry = declare(gates, dependencies or {}, version)
        self._resolve(self._registry.release, overrides={}, earlier={})

    @classmethod
    def kubernetes(cls, version: VersionLike = "1.34") -> FeatureGates:
        """Return the gates that the kubelet of this release knows, at their defaults.

        Raises:
            ParseError: With the code `invalid-version` or `unknown-release`.
        """
        gates, dependencies = _catalogue.load(Version(version))
        return cls(gates, version=version, dependencies=dependencies)

    def with_overrides(self, overrides: Overrides, *, sticky_groups: bool = True) -> FeatureGates:
        """Return a set with these values laid over the present ones.

        Args:
            overrides: A mapping of names to booleans, or text such as `A=true,B=false`.
            sticky_groups: Whether gates keep what an earlier `AllAlpha` or `AllBeta` gave
                them, as in the kubelet. If false, they follow its latest value.

        Raises:
            ParseError: With every problem. The codes are `missing-value`, `bad-bool`,
                `unknown`, `locked`, `not-yet-available` and `dependency`.
        """
        values, problems = read_overrides(overrides)
        earlier = self._settings if sticky_groups else {}
        result = copy.copy(self)
        result._resolve(self._version, {**self._overrides, **values}, earlier, problems)
        return result

    def emulating(self, version: VersionLike) -> FeatureGates:
        """Return a set with the stages, defaults and locks of an earlier version.

        Raises:
            ParseError: If the version is later than `release`, or the overrides made so far
                are not allowed there.
        """
        version = Version(version)
        if version > self.release:
            what = f"a version to emulate that is no later than {self.release}"
            raise expected(what, str(version), code="invalid-version")
        result = copy.copy(self)
        result._resolve(version, self._overrides, earlier={})
        return result

    @property
    def release(self) -> Version:
        """The release that declares these gates."""
        return self._registry.release

    @property
    def version(self) -> Version:
        """The version whose specs apply: the release, unless another is being emulated."""
        return self._version

    @property
    def overrides(self) -> Mapping[str, bool]:
        """The latest value asked for under each name."""
        return self._overrides

    @property
    def changed(self) -> Mapping[str, bool]:
        """The gates that differ from their defaults."""
        return {
            name: value
            for name, value in self._values.items()
            if value != self._registry.default(name, self._version)
        }

    @property
    def warnings(self) -> tuple[Reason, ...]:
        """One for each GA or deprecated gate set by name, with the facts `gate` and `stage`."""
        return tuple(
            warning
            for name in sorted(self._overrides)
            if (warning := _rules.warning(name, self._registry.spec(name, self._version)))
        )

    def explain(self, name: str) -> GateState:
        """Return a gate's value, its stage and why it has that value."""
        enabled = self[name]
        spec = self._registry.spec(name, self._version)
        return GateState(
            name=name,
            enabled=enabled,
            stage=spec.stage if spec else None,
            default=self._registry.default(name, self._version),
            locked=spec is not None and spec.locked,
            dependencies=self._registry.dependencies.get(name, ()),
            reason=_rules.why(self._registry, self._version, name, self._settings.get(name)),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the versions, every gate's state and the warnings, ready for JSON."""
        return {
            "release": str(self.release),
            "version": str(self._version),
            "gates": [self.explain(name).to_dict() for name in self],
            "warnings": [warning.to_dict() for warning in self.warnings],
        }

    def __getitem__(self, name: str) -> bool:
        try:
            return self._values[name]
        except KeyError:
            message = _rules.unknown_message(self._registry, name)
            raise UnknownGateError(message, code="unknown") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(frozenset(self._values.items()))

    def __repr__(self) -> str:
        emulating = "" if self._version == self.release else f" emulating {self._version}"
        return f"<FeatureGates {self.release}{emulating}, overrides {self._overrides}>"

    def _resolve(
        self,
        version: Version,
        overrides: Mapping[str, bool],
        earlier: Mapping[str, _rules.Setting],
        problems: Sequence[ParseError] = (),
    ) -> None:
        """Fill in a set that no caller has seen yet, or raise."""
        registry = self._registry
        raise_problems([*problems, *_rules.refusals(registry, version, overrides)])
        self._version = version
        self._overrides = FrozenDict(overrides)
        self._settings = _rules.settle(registry, version, overrides, earlier)
        self._values = {name: registry.default(name, version) for name in registry.histories}
        self._values.update((name, setting.value) for name, setting in self._settings.items())
        # Checked last, because a refused override may have been the one to meet a dependency.
        raise_problems(list(_rules.unmet_dependencies(registry, self._values)))
