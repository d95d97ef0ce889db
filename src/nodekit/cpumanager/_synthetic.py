"""Topologies of machines that you do not have."""

from __future__ import annotations

from nodekit._errors import expected
from nodekit.cpumanager._topology import CPU, Topology

MAX_CPUS = 8192  # As many as Linux supports.
MAX_NUMA_NODES = 1024

_LOCAL, _SAME_SOCKET, _REMOTE = 10, 12, 32


def synthetic_topology(
    *,
    sockets: int = 1,
    cores_per_socket: int,
    threads_per_core: int = 2,
    numa_nodes_per_socket: int = 1,
    caches_per_numa_node: int = 1,
    efficiency_cores_per_socket: int = 0,
    adjacent_threads: bool = False,
) -> Topology:
    """Describe an even machine. `Topology.without` makes it uneven.

    >>> machine = synthetic_topology(sockets=2, cores_per_socket=4)
    >>> machine
    <Topology: 16 CPUs, 8 cores, 2 sockets, 2 NUMA nodes, 2 L3 groups>
    >>> machine.cores[1]
    CPUSet('1,9')

    Args:
        sockets: Processor packages.
        cores_per_socket: Cores in each, efficiency cores included.
        threads_per_core: Hardware threads of each performance core.
        numa_nodes_per_socket: The socket's cores are split evenly between them.
        caches_per_numa_node: Level-3 caches, between which the node's cores are split evenly.
        efficiency_cores_per_socket: How many of each socket's last cores have a single thread.
        adjacent_threads: Number a core's threads 0 and 1, as most virtual machines do. By
            default every core's first thread comes first, as on x86 servers.
    """
    counts = {
        "sockets": sockets,
        "cores_per_socket": cores_per_socket,
        "threads_per_core": threads_per_core,
        "numa_nodes_per_socket": numa_nodes_per_socket,
        "caches_per_numa_node": caches_per_numa_node,
    }
    for name, count in counts.items():
        if not isinstance(count, int) or count < 1:
            raise expected("a whole number of 1 or more", count).within(name)
    cores, nodes = sockets * cores_per_socket, sockets * numa_nodes_per_socket
    if cores * threads_per_core > MAX_CPUS:
        raise expected(f"at most {MAX_CPUS} CPUs", cores * threads_per_core)
    if nodes > MAX_NUMA_NODES:
        raise expected(f"at most {MAX_NUMA_NODES} NUMA nodes", nodes)
    if cores_per_socket % (groups := numa_nodes_per_socket * caches_per_numa_node):
        what = f"a count of cores that splits evenly into {groups} NUMA nodes or caches"
        raise expected(what, cores_per_socket)
    if not 0 <= efficiency_cores_per_socket < cores_per_socket:
        what = f"0 to {cores_per_socket - 1} efficiency cores"
        raise expected(what, efficiency_cores_per_socket)

    def is_efficiency(core: int) -> bool:
        return core % cores_per_socket >= cores_per_socket - efficiency_cores_per_socket

    threads = [
        (core, thread)
        for thread in range(threads_per_core)
        for core in range(cores)
        if thread == 0 or not is_efficiency(core)
    ]
    ids = {key: cpu for cpu, key in enumerate(sorted(threads) if adjacent_threads else threads)}
    return Topology(
        (
            CPU(
                id=cpu,
                core=ids[core, 0],
                socket=core // cores_per_socket,
                numa_node=core * nodes // cores,
                uncore_cache=core * nodes * caches_per_numa_node // cores,
            )
            for (core, _), cpu in ids.items()
        ),
        distances={
            a: [_distance(a, b, numa_nodes_per_socket) for b in range(nodes)] for a in range(nodes)
        },
        efficiency_cpus=[cpu for (core, _), cpu in ids.items() if is_efficiency(core)],
    )


def _distance(a: int, b: int, nodes_per_socket: int) -> int:
    if a == b:
        return _LOCAL
    return _SAME_SOCKET if a // nodes_per_socket == b // nodes_per_socket else _REMOTE
