"""Everything about a node that shapes the kubelet's answers."""

from __future__ import annotations

import os
from typing import Any, TypeVar

import attrs

from nodekit._host import HostLike
from nodekit._quantity import QuantityLike
from nodekit.cgroups import (
    Driver,
    WeightFormula,
    detect_driver,
    detect_version,
    detect_weight_formula,
)
from nodekit.config import KubeletConfig, load
from nodekit.cpumanager import Topology, discover_topology
from nodekit.qos import Machine, read_machine

T = TypeVar("T")


@attrs.frozen
class Assumption:
    """A fact that the answers rest on, and where it came from."""

    value: int | str
    source: str
    """`given`, `host`, `config` or `default`."""

    def to_dict(self) -> dict[str, Any]:
        return {"value": self.value, "source": self.source}


_NO_CONFIG = Assumption("empty", "default")


@attrs.frozen(kw_only=True)
class Node:
    """A machine and its kubelet. Build one with `from_host` or `synthetic`."""

    topology: Topology
    machine: Machine
    config: KubeletConfig
    driver: Driver
    weight_formula: WeightFormula
    """The runtime's, for containers. The kubelet's own is always linear."""
    assumptions: dict[str, Assumption] = attrs.field(factory=dict, eq=False)
    """How `cgroup_version`, `driver`, `weight_formula` and `config` were settled."""

    @classmethod
    def from_host(
        cls,
        host: HostLike = "/",
        *,
        config: object = None,
        memory_bytes: QuantityLike | None = None,
        cgroup_version: int | None = None,
        driver: Driver | str | None = None,
        weight_formula: WeightFormula | str | None = None,
    ) -> Node:
        """Read a host, by default this one. Each option overrides what the host shows.

        `config` is a path, or anything that `KubeletConfig.from_object` reads. By default it is
        an empty file.
        """
        topology = discover_topology(host)
        settings = read_config(config, topology)
        kubepods = settings.qos.kubepods
        return cls._assemble(
            topology,
            read_machine(host, cpus=topology.num_cpus, memory_bytes=memory_bytes),
            settings,
            configured=config is not None,
            versions={"given": cgroup_version, "host": detect_version(host)},
            drivers={"given": driver, "host": driver or detect_driver(host, kubepods=kubepods)},
            formulas={
                "given": weight_formula,
                "host": weight_formula or detect_weight_formula(host, kubepods=kubepods),
            },
        )

    @classmethod
    def synthetic(
        cls,
        topology: Topology,
        *,
        memory_bytes: QuantityLike,
        config: object = None,
        cgroup_version: int | None = None,
        driver: Driver | str | None = None,
        weight_formula: WeightFormula | str | None = None,
    ) -> Node:
        """Describe a node that you do not have. It has no swap and no huge pages."""
        return cls._assemble(
            topology,
            Machine(cpus=topology.num_cpus, memory_bytes=memory_bytes),
            read_config(config, topology),
            configured=config is not None,
            versions={"given": cgroup_version},
            drivers={"given": driver},
            formulas={"given": weight_formula},
        )

    @classmethod
    def _assemble(
        cls,
        topology: Topology,
        machine: Machine,
        config: KubeletConfig,
        *,
        configured: bool,
        versions: dict[str, int | None],
        drivers: dict[str, str | None],
        formulas: dict[str, str | None],
    ) -> Node:
        version, version_source = _first(versions, default=2)
        driver, driver_source = _first({**drivers, "config": config.cgroup_driver}, "cgroupfs")
        formula, formula_source = _first(formulas, default="quadratic")
        return cls(
            topology=topology,
            machine=attrs.evolve(machine, cgroup_version=version),
            config=config,
            driver=Driver(driver),
            weight_formula=WeightFormula(formula),
            assumptions={
                "cgroup_version": Assumption(version, version_source),
                "driver": Assumption(str(driver), driver_source),
                "weight_formula": Assumption(str(formula), formula_source),
                "config": Assumption("custom", "given") if configured else _NO_CONFIG,
            },
        )


def read_config(config: object, topology: Topology) -> KubeletConfig:
    if isinstance(config, str | os.PathLike):
        return load(config, topology=topology)
    return KubeletConfig.from_object({} if config is None else config, topology=topology)


def _first(by_source: dict[str, T | None], default: T) -> tuple[T, str]:
    known = ((value, source) for source, value in by_source.items() if value is not None)
    return next(known, (default, "default"))
