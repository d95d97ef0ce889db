"""Allocation, with no pod involved."""

from __future__ import annotations

from nodekit._cpuset import CPUSet, CPUSetLike
from nodekit._errors import NodekitError, ParseError, expected
from nodekit._support.budget import SEARCH_LIMIT, Budget
from nodekit.cpumanager._distributed import take_distributed
from nodekit.cpumanager._packed import take_packed
from nodekit.cpumanager._topology import Topology


class NotEnoughCPUsError(NodekitError):
    """More CPUs were asked for than are available."""


def take_cpus(
    topology: Topology,
    count: int,
    *,
    available: CPUSetLike | None = None,
    spread_over_cores: bool = False,
    align_to_cache: bool = False,
    distribute_over_numa: bool = False,
    group_size: int = 1,
    most_even: bool = False,
    search_limit: int = SEARCH_LIMIT,
) -> CPUSet:
    """Pick CPUs as the kubelet does: by default, packed into as few units as possible.

    >>> from nodekit.cpumanager import synthetic_topology
    >>> machine = synthetic_topology(sockets=2, cores_per_socket=4)
    >>> take_cpus(machine, 4, available=machine.cpus - 0)
    CPUSet('1-2,9-10')

    Args:
        topology: The machine.
        count: How many CPUs to take.
        available: The CPUs to choose from; by default, all. Offline ones are ignored.
        spread_over_cores: Take CPUs in order of id instead of whole cores. That gives one
            thread a core on machines that number sibling threads far apart.
        align_to_cache: Prefer CPUs that share a level-3 cache.
        distribute_over_numa: If one NUMA node is not enough, take equal shares from several.
        group_size: Distribute in multiples of this, such as the threads of a core.
        most_even: Distribute over the nodes that score best. From four nodes up, the kubelet
            sometimes mixes that choice up with a later one, and by default so does this.
        search_limit: How many nodes to examine, at most, in search of the most even
            distribution. Past it, the best so far is taken. Up to 16 nodes, it is rarely met.

    Raises:
        NotEnoughCPUsError: If fewer than `count` are available.
    """
    for name, number, least in (("count", count, 0), ("group_size", group_size, 1)):
        if type(number) is not int or number < least:
            raise expected(f"a whole number of {least} or more", number).within(name)
    if align_to_cache and distribute_over_numa:
        message = "align_to_cache and distribute_over_numa pull opposite ways; choose one"
        raise ParseError(message, code="option-conflict")
    return take_within(
        topology,
        count,
        Budget(search_limit),
        available=available,
        spread_over_cores=spread_over_cores,
        align_to_cache=align_to_cache,
        distribute_over_numa=distribute_over_numa,
        group_size=group_size,
        most_even=most_even,
    )


def take_within(
    topology: Topology,
    count: int,
    budget: Budget,
    *,
    available: CPUSetLike | None,
    spread_over_cores: bool,
    align_to_cache: bool,
    distribute_over_numa: bool,
    group_size: int,
    most_even: bool,
) -> CPUSet:
    free = topology.cpus if available is None else topology.cpus & available
    if count > len(free):
        message = f"{count} CPUs were asked for, but {len(free)} are available ({free or 'none'})"
        raise NotEnoughCPUsError(message, code="not-enough-cpus")

    units, spread = topology._units, spread_over_cores
    if distribute_over_numa:
        mask = take_distributed(
            units,
            free.mask,
            count,
            budget,
            group_size=group_size,
            spread=spread,
            most_even=most_even,
        )
    else:
        mask = take_packed(units, free.mask, count, spread=spread, align_to_cache=align_to_cache)
    return CPUSet.from_mask(mask)
