"""How a machine's CPUs are divided before any pod arrives."""

from __future__ import annotations

import attrs

from nodekit._cpuset import CPUSet
from nodekit._errors import ParseError
from nodekit._support.budget import Budget
from nodekit.cpumanager._merge import TopologyPolicy
from nodekit.cpumanager._settings import Policy, Settings, check_numa_nodes, check_reserved_cpus
from nodekit.cpumanager._take import take_within
from nodekit.cpumanager._topology import Topology


@attrs.frozen(kw_only=True)
class Pools:
    """Settings applied to a machine. Under the policy `none`, every set is empty."""

    topology: Topology
    settings: Settings
    offered: Topology
    """The part of the machine that `allocate_from` leaves, whose shape is what takes go by."""
    reserved: CPUSet = attrs.field(factory=CPUSet)
    allocatable: CPUSet = attrs.field(factory=CPUSet)
    """What may be given to a container as its own."""
    managed: CPUSet = attrs.field(factory=CPUSet)
    """What the shared CPUs and all assignments add up to."""


def divide(topology: Topology, settings: Settings) -> Pools:
    """Check that the settings suit the machine, and set the reserved CPUs aside."""
    check_reserved_cpus(settings.reserved_cpus, topology)
    if settings.topology_policy is not TopologyPolicy.NONE:
        check_numa_nodes(
            topology, prefer_closest=settings.prefer_closest, most=settings.max_numa_nodes
        )
    if settings.policy is Policy.NONE:
        return Pools(topology=topology, settings=settings, offered=topology)
    if settings.align_by_socket and topology.num_sockets > topology.num_numa_nodes:
        message = f"align-by-socket needs at least one NUMA node a socket; this has {topology}"
        raise ParseError(message, code="more-sockets-than-numa-nodes")
    if not settings.reserved_cpus and settings.reserved_count > topology.num_cpus:
        message = f"cannot reserve {settings.reserved_count} of {topology.num_cpus} CPUs"
        raise ParseError(message, code="cannot-reserve")

    cpus = topology.cpus
    reserved = settings.reserved_cpus or take(topology, settings, settings.reserved_count, cpus)[0]
    offered = _offered(topology, settings)
    return Pools(
        topology=topology,
        settings=settings,
        offered=topology.without(cpus - offered) if offered and offered != cpus else topology,
        reserved=reserved,
        allocatable=offered - reserved,
        managed=cpus - reserved if settings.strict_reservation else cpus,
    )


def _offered(topology: Topology, settings: Settings) -> CPUSet:
    if (allowed := settings.allocate_from) is None:
        return topology.cpus
    if not settings.full_cores_only:
        return topology.cpus & allowed
    return CPUSet(cpu for core in topology.cores.values() if core <= allowed for cpu in core)


def take(
    topology: Topology, settings: Settings, count: int, available: CPUSet
) -> tuple[CPUSet, bool]:
    """Take CPUs as the policy's options ask. Also return whether the search was exhaustive."""
    budget = Budget(settings.search_limit)
    cpus = take_within(
        topology,
        count,
        budget,
        available=available,
        spread_over_cores=settings.spread_over_cores,
        align_to_cache=settings.align_to_cache,
        distribute_over_numa=settings.distribute_over_numa,
        group_size=topology.threads_per_core if settings.full_cores_only else 1,
        most_even=settings.most_even,
    )
    return cpus, not budget.exhausted
