"""A topology as tables."""

from __future__ import annotations

from collections import defaultdict

from nodekit._cpuset import CPUSet
from nodekit.cli._views.page import Page
from nodekit.cpumanager import CPU, Topology

_MOST_DISTANCE_COLUMNS = 16


def show_topology(topology: Topology) -> None:
    page = Page()
    page.line(topology, "bold")
    page.facts(special_cpus(topology))
    page.line("")

    groups: defaultdict[tuple[int, int, int], list[CPU]] = defaultdict(list)
    for cpu in topology.threads:
        groups[cpu.socket, cpu.numa_node, cpu.uncore_cache].append(cpu)
    page.table(
        ["Socket", "NUMA node", "L3", "Cores", "CPUs"],
        (
            [*place, CPUSet(cpu.core for cpu in cpus), CPUSet(cpu.id for cpu in cpus)]
            for place, cpus in sorted(groups.items())
        ),
        right={0, 1, 2},
    )
    if len(topology.distances) > 1:
        _show_distances(page, topology)


def special_cpus(topology: Topology) -> list[tuple[str, CPUSet]]:
    special = {
        "Offline": topology.offline_cpus,
        "Efficiency cores": topology.efficiency_cpus,
        "Isolated": topology.isolated_cpus,
        "NUMA nodes without CPUs": CPUSet(topology.cpuless_nodes),
    }
    return [(label, ids) for label, ids in special.items() if ids]


def _show_distances(page: Page, topology: Topology) -> None:
    page.heading("NUMA distances")
    nodes = list(topology.numa_nodes)
    if len(nodes) > _MOST_DISTANCE_COLUMNS:
        page.line(f"{len(nodes)} nodes do not fit a table; --json has them.")
        return
    # A row is only labelled by node if it has a number for each.
    aligned = all(len(row) == len(nodes) for row in topology.distances.values())
    headers = ["From", *map(str, nodes)] if aligned else ["From"]
    rows = ([node, *row] for node, row in topology.distances.items())
    page.table(headers, rows, right=range(len(headers)))
