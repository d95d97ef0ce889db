"""A topology as integer masks, arranged the way allocation walks it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from nodekit._cpuset import CPUSet, bits

if TYPE_CHECKING:
    from nodekit.cpumanager._topology import Topology


class Level:
    """The units of one kind, each a mask of CPUs, and how they nest in the level above."""

    def __init__(
        self, units: Mapping[int, CPUSet], parent: Level | None, *, whole_size: int | None = None
    ) -> None:
        self.masks = [cpus.mask for cpus in units.values() if cpus.mask]  # In order of id.
        self.whole_size = whole_size
        """If set, only a unit of this size can be taken whole."""
        self._parent = parent
        self._index_of = {cpu: index for index, mask in enumerate(self.masks) for cpu in bits(mask)}
        self._touching: dict[int, list[int]] = {}

    def touching(self, outer: int) -> list[int]:
        """Return the units that share a CPU with a unit of another level, in order of id."""
        if outer not in self._touching:
            indexes = sorted({self._index_of[cpu] for cpu in bits(outer)})
            self._touching[outer] = [self.masks[index] for index in indexes]
        return self._touching[outer]

    def ranked(self, free: int) -> Iterator[int]:
        """Yield the units that have a free CPU: parent by parent, fullest first, then by id.

        A unit under two parents comes once. The kubelet lists it twice, and can miscount.
        """
        if self._parent is None:
            yield from _fullest_first(self.masks, free, free)
            return
        unlisted = free
        for parent in self._parent.ranked(free):
            for unit in _fullest_first(self.touching(parent), parent & unlisted, free):
                unlisted &= ~unit
                yield unit


def _fullest_first(units: Iterable[int], among: int, free: int) -> list[int]:
    return sorted([unit for unit in units if unit & among], key=lambda u: (u & free).bit_count())


class Units:
    """Every level of one machine."""

    def __init__(self, topology: Topology) -> None:
        self.threads_per_core = topology.threads_per_core
        self.cpus_per_cache = topology.num_cpus // topology.num_uncore_caches
        per_socket = topology.num_cpus // topology.num_sockets
        if topology.num_sockets >= topology.num_numa_nodes:
            self.outer = self.nodes = Level(topology.numa_nodes, None)
            self.inner = self.sockets = Level(topology.sockets, self.nodes, whole_size=per_socket)
        else:
            self.outer = self.sockets = Level(topology.sockets, None, whole_size=per_socket)
            self.inner = self.nodes = Level(topology.numa_nodes, self.sockets)
        self.caches = Level(topology.uncore_caches, self.nodes)
        self.cores = Level(topology.cores, self.inner, whole_size=self.threads_per_core)
