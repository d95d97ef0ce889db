"""The sets of NUMA nodes that hold enough of something, searched without listing them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nodekit._cpuset import bits


class NodeSets(NamedTuple):
    """Every non-empty set of nodes that includes `required` and whose supply reaches `need`.

    A set is a mask of node ids. Any superset of a member is a member.
    """

    supply: Mapping[int, int]
    """What each node offers, in order of id."""
    required: int
    need: int

    @property
    def everything(self) -> int:
        return sum(1 << node for node in self.supply)

    @property
    def optional(self) -> list[int]:
        return [node for node in self.supply if not self.required >> node & 1]

    def supply_of(self, nodes: int) -> int:
        return sum(self.supply[node] for node in bits(nodes))

    def holds(self, nodes: int) -> bool:
        return (
            nodes != 0
            and nodes & self.everything == nodes
            and nodes & self.required == self.required
            and self.supply_of(nodes) >= self.need
        )

    def sizes(self) -> range:
        """Return the sizes that members come in."""
        richest_first = sorted((self.supply[node] for node in self.optional), reverse=True)
        totals = itertools.accumulate(richest_first, initial=self.supply_of(self.required))
        for size, total in enumerate(totals, self.required.bit_count()):
            if size and total >= self.need:
                return range(size, len(self.supply) + 1)
        return range(0)

    def cut_down_to(self, nodes: int) -> NodeSets:
        """Return the members' non-empty intersections with `nodes`.

        A member may hold everything outside `nodes`, so all that supply counts for free.
        """
        inside = {node: count for node, count in self.supply.items() if nodes >> node & 1}
        outside = sum(self.supply.values()) - sum(inside.values())
        return NodeSets(inside, self.required & nodes, self.need - outside)

    def listed(self) -> Iterator[int]:
        """Yield every member: by size, then in lexicographic order of ids."""
        for size in self.sizes():
            for extra in itertools.combinations(self.optional, size - self.required.bit_count()):
                nodes = self.required | sum(1 << node for node in extra)
                if self.supply_of(nodes) >= self.need:
                    yield nodes


class SocketRule(NamedTuple):
    """Demands that a set of nodes touch exactly `wanted` sockets."""

    sockets_of: Mapping[int, int]
    """Each node's sockets, as a mask."""
    wanted: int

    def touched(self, nodes: int) -> int:
        sockets = 0
        for node in bits(nodes):
            sockets |= self.sockets_of[node]
        return sockets

    def accepts(self, nodes: int) -> bool:
        return self.touched(nodes).bit_count() == self.wanted
