"""The NUMA nodes that a request for CPUs could be served from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import attrs

from nodekit._cpuset import CPUSet, CPUSetLike
from nodekit._errors import expected
from nodekit._hints import Hint
from nodekit._support.node_sets import NodeSets, SocketRule
from nodekit.cpumanager._topology import Topology


@attrs.frozen(eq=False, repr=False)
class CPUHints:
    """All hints for one request, held as a rule: n nodes can make 2^n of them.

    Iterating lists them, narrowest first. `merge_hints` never needs to.
    """

    _sets: NodeSets
    _preferred_size: int
    _socket_rule: SocketRule | None

    def __iter__(self) -> Iterator[Hint]:
        for nodes in self._sets.listed():
            yield Hint(CPUSet.from_mask(nodes), preferred=self._prefers(nodes))

    def __bool__(self) -> bool:
        return bool(self._sets.sizes())

    def __repr__(self) -> str:
        return f"<CPUHints over NUMA nodes {CPUSet(self._sets.supply)}>"

    def _prefers(self, nodes: int) -> bool:
        rule = self._socket_rule
        return nodes.bit_count() == self._preferred_size or bool(rule and rule.accepts(nodes))


def cpu_hints(
    topology: Topology,
    count: int,
    *,
    available: CPUSetLike | None = None,
    reusable: CPUSetLike = (),
    align_by_socket: bool = False,
) -> Iterable[Hint]:
    """Return each set of NUMA nodes that has `count` CPUs to give, narrowest first.

    Pass the result to `merge_hints` as it is: listing it visits up to 2^n sets of n nodes.

    >>> from nodekit.cpumanager import synthetic_topology
    >>> machine = synthetic_topology(sockets=2, cores_per_socket=4)
    >>> [str(hint) for hint in cpu_hints(machine, 6, available=machine.cpus - "0-2")]
    ['NUMA node 1', 'NUMA nodes 0-1 (not preferred)']

    Args:
        topology: The machine.
        count: How many CPUs are wanted.
        available: The free CPUs; by default, all.
        reusable: CPUs that the pod's init containers hand on. Every hint holds all of them.
        align_by_socket: Also prefer wider sets, if they touch no more sockets than needed.
    """
    if type(count) is not int or count < 0:
        raise expected("a whole number of 0 or more", count).within("count")
    free = (topology.cpus if available is None else CPUSet(available)).mask
    reused = (topology.cpus & reusable).mask
    nodes = {node: cpus.mask for node, cpus in topology.numa_nodes.items() if cpus.mask}
    sets = NodeSets(
        supply={node: (cpus & free).bit_count() for node, cpus in nodes.items()},
        required=sum(1 << node for node, cpus in nodes.items() if cpus & reused),
        need=count - reused.bit_count(),
    )
    when_idle = NodeSets({node: cpus.bit_count() for node, cpus in nodes.items()}, 0, count)
    width = min(when_idle.sizes()[:1], default=len(nodes))
    return CPUHints(sets, width, _socket_rule(topology, width) if align_by_socket else None)


def _socket_rule(topology: Topology, width: int) -> SocketRule:
    nodes_per_socket = max(topology.num_numa_nodes // topology.num_sockets, 1)
    sockets = [cpus.mask for cpus in topology.sockets.values()]
    sockets_of = {
        node: sum(1 << index for index, socket in enumerate(sockets) if socket & cpus.mask)
        for node, cpus in topology.numa_nodes.items()
    }
    return SocketRule(sockets_of, wanted=-(-width // nodes_per_socket))
