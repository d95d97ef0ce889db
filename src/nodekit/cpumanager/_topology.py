"""The shape of a machine's processors."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import attrs

from nodekit._cpuset import CPUSet, CPUSetLike
from nodekit._errors import ParseError, expected
from nodekit._support.frozen import FrozenDict
from nodekit.cpumanager._units import Units


class CPU(NamedTuple):
    """One online hardware thread, and the ids of the units that it belongs to."""

    id: int
    """The kernel's number for it."""
    core: int
    """The lowest CPU id among the core's online threads. The kernel's `core_id` repeats."""
    socket: int
    """Its processor package."""
    numa_node: int
    """Its NUMA node."""
    uncore_cache: int
    """Its level-3 cache."""


def _by_id(cpus: Iterable[CPU]) -> tuple[CPU, ...]:
    return tuple(sorted(cpus))


def _ids(ids: Iterable[int]) -> frozenset[int]:
    return frozenset(ids)


def _rows(distances: Mapping[int, Sequence[int]]) -> Mapping[int, tuple[int, ...]]:
    return FrozenDict({node: tuple(row) for node, row in sorted(distances.items())})


@attrs.frozen(repr=False, slots=False)
class Topology:
    """The online CPUs of a machine, grouped into cores, sockets, NUMA nodes and caches.

    `discover_topology` reads one from a host, and `synthetic_topology` makes one up.
    Each grouping maps an id to its CPUs, in order of id. Ids may be sparse.
    """

    threads: tuple[CPU, ...] = attrs.field(converter=_by_id)
    """Every online CPU, in order of id."""
    cpuless_nodes: frozenset[int] = attrs.field(default=frozenset(), converter=_ids, kw_only=True)
    """NUMA nodes that hold only memory or devices."""
    distances: Mapping[int, tuple[int, ...]] = attrs.field(
        default=FrozenDict(), converter=_rows, kw_only=True
    )
    """Each node's distances to all nodes, in order of their ids. Empty if unknown."""
    offline_cpus: CPUSet = attrs.field(default=CPUSet(), converter=CPUSet, kw_only=True)
    """CPUs that are present but switched off. No grouping has them."""
    efficiency_cpus: CPUSet = attrs.field(default=CPUSet(), converter=CPUSet, kw_only=True)
    """The threads of a hybrid processor's slow cores."""
    isolated_cpus: CPUSet = attrs.field(default=CPUSet(), converter=CPUSet, kw_only=True)
    """CPUs that the scheduler leaves alone (`isolcpus=`)."""

    def __attrs_post_init__(self) -> None:
        if not self.threads or len({cpu.id for cpu in self.threads}) < len(self.threads):
            raise ParseError("expected a topology with at least one CPU, and each CPU once")

    @cached_property
    def cpus(self) -> CPUSet:
        """Every online CPU."""
        return CPUSet(cpu.id for cpu in self.threads)

    @property
    def performance_cpus(self) -> CPUSet:
        """The threads of the fast cores: all of them, unless the processor is hybrid."""
        return self.cpus - self.efficiency_cpus

    @cached_property
    def cores(self) -> Mapping[int, CPUSet]:
        """The threads of each core, by the lowest id among them."""
        return self._group("core")

    @cached_property
    def sockets(self) -> Mapping[int, CPUSet]:
        """The CPUs of each processor package."""
        return self._group("socket")

    @cached_property
    def numa_nodes(self) -> Mapping[int, CPUSet]:
        """Nodes without CPUs are here too, with the empty set."""
        return self._group("numa_node", also=self.cpuless_nodes)

    @cached_property
    def uncore_caches(self) -> Mapping[int, CPUSet]:
        """The CPUs under each level-3 cache."""
        return self._group("uncore_cache")

    @property
    def num_cpus(self) -> int:
        """How many hardware threads are online."""
        return len(self.threads)

    @property
    def num_cores(self) -> int:
        """How many cores have a thread online."""
        return len(self.cores)

    @property
    def num_sockets(self) -> int:
        """How many sockets have a thread online."""
        return len(self.sockets)

    @property
    def num_numa_nodes(self) -> int:
        """How many nodes have CPUs."""
        return sum(1 for cpus in self.numa_nodes.values() if cpus.mask)

    @property
    def num_uncore_caches(self) -> int:
        """How many level-3 caches have a thread online."""
        return len(self.uncore_caches)

    @property
    def threads_per_core(self) -> int:
        """The average, rounded down as the kubelet does: 1 on most hybrid processors."""
        return self.num_cpus // self.num_cores

    def cpu(self, cpu_id: int) -> CPU:
        """Return one online CPU."""
        if cpu_id not in self.cpus:
            raise expected(f"an online CPU ({self.cpus})", cpu_id, code="unknown-cpu")
        return self.threads[(self.cpus.mask & ((1 << cpu_id) - 1)).bit_count()]

    def without(self, cpus: CPUSetLike) -> Topology:
        """Return this machine as it is once these CPUs are offline."""
        gone = self.cpus & cpus
        left = [
            cpu._replace(core=min(self.cores[cpu.core] - gone))
            for cpu in self.threads
            if cpu.id not in gone
        ]
        return Topology(
            left,
            cpuless_nodes=self.numa_nodes.keys() - {cpu.numa_node for cpu in left},
            distances=self.distances,
            offline_cpus=self.offline_cpus | gone,
            efficiency_cpus=self.efficiency_cpus - gone,
            isolated_cpus=self.isolated_cpus - gone,
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the counts and each CPU's place, ready for JSON."""
        return {
            "num_cpus": self.num_cpus,
            "num_cores": self.num_cores,
            "num_sockets": self.num_sockets,
            "num_numa_nodes": self.num_numa_nodes,
            "num_uncore_caches": self.num_uncore_caches,
            "cpus": [cpu._asdict() for cpu in self.threads],
            "numa_nodes": list(self.numa_nodes),
            "distances": {str(node): list(row) for node, row in self.distances.items()},
            "offline_cpus": str(self.offline_cpus),
            "efficiency_cpus": str(self.efficiency_cpus),
            "isolated_cpus": str(self.isolated_cpus),
        }

    def __str__(self) -> str:
        counts = {
            "CPU": self.num_cpus,
            "core": self.num_cores,
            "socket": self.num_sockets,
            "NUMA node": len(self.numa_nodes),
            "L3 group": self.num_uncore_caches,
        }
        return ", ".join(f"{count} {unit}{'s' * (count != 1)}" for unit, count in counts.items())

    def __repr__(self) -> str:
        return f"<Topology: {self}>"

    @cached_property
    def _units(self) -> Units:
        return Units(self)

    def _group(self, unit: str, *, also: Iterable[int] = ()) -> Mapping[int, CPUSet]:
        masks = dict.fromkeys(also, 0)
        for cpu in self.threads:
            unit_id = getattr(cpu, unit)
            masks[unit_id] = masks.get(unit_id, 0) | 1 << cpu.id
        return FrozenDict({unit_id: CPUSet.from_mask(masks[unit_id]) for unit_id in sorted(masks)})
