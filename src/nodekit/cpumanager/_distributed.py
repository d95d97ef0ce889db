"""Taking CPUs in equal shares from as few NUMA nodes as can give them."""

from __future__ import annotations

from collections.abc import Sequence

from nodekit._support.budget import Budget
from nodekit.cpumanager._balance import Balancer, Plan, deal
from nodekit.cpumanager._packed import take_packed
from nodekit.cpumanager._units import Units


def take_distributed(
    units: Units,
    free: int,
    count: int,
    budget: Budget,
    *,
    group_size: int,
    spread: bool,
    most_even: bool,
) -> int:
    """Return `count` of the `free` CPUs. If no even split exists, they are packed."""
    if not count or count % group_size:
        return take_packed(units, free, count, spread=spread)
    nodes = list(units.nodes.ranked(free))
    counts = [(node & free).bit_count() for node in nodes]
    balancer = Balancer(counts, count, group_size, budget)
    plan = next(filter(None, map(balancer.plan, _widths(units, count, group_size, counts))), None)
    if plan is None:
        return take_packed(units, free, count, spread=spread)

    share = balancer.share(len(plan.members))
    groups = (count - share * len(plan.members)) // group_size

    def draws(plan: Plan) -> list[tuple[int, int]]:
        left = [counts[node] - share * (node in plan.members) for node in plan.subset]
        turns = deal(left, groups, group_size)
        if turns is None or any(counts[node] < share for node in plan.members):
            return []
        return [(n, share) for n in plan.members] + [(plan.subset[t], group_size) for t in turns]

    # Where the overwritten plan cannot be carried out, the kubelet fails or hangs.
    overwritten = [] if most_even else draws(_as_the_kubelet_recalls_it(plan, len(nodes)))
    taken = 0
    for node, amount in overwritten or draws(plan):
        taken |= take_packed(units, nodes[node] & free & ~taken, amount, spread=spread)
    return taken


def _widths(units: Units, count: int, group_size: int, free_counts: Sequence[int]) -> range:
    all_groups = -(-sum(node.bit_count() for node in units.nodes.masks) // group_size)
    groups_per_node = -(-all_groups // len(units.nodes.masks))
    groups = count // group_size
    return range(-(-groups // groups_per_node), min(groups, len(free_counts)) + 1)


def _as_the_kubelet_recalls_it(plan: Plan, num_nodes: int) -> Plan:
    """The kubelet keeps its winner in a buffer that its later tries write over.

    Of 4 nodes the first 3 survive, of 5 to 8 the first 5, of 9 to 16 the first 9, and so on.
    """

    def overwrite(choice: tuple[int, ...], last_try: Sequence[int]) -> tuple[int, ...]:
        lost = len(choice) - (1 << (len(choice) - 1).bit_length()) // 2 - 1
        return (*choice[:-lost], *last_try[-lost:]) if lost > 0 else choice

    last_try = tuple(range(num_nodes))
    if plan.score == 0:  # It stops at a perfect score, having built just one more combination.
        following = _next_combination(plan.members, num_nodes)
        last_try = following if overwrite(plan.members, following) == following else plan.members
    members, subset = overwrite(plan.members, last_try), overwrite(plan.subset, plan.with_room)
    return plan._replace(members=members, subset=subset)


def _next_combination(chosen: tuple[int, ...], total: int) -> tuple[int, ...]:
    """Return the next in lexicographic order, or the same if it is the last."""
    for index in reversed(range(len(chosen))):
        stop = chosen[index] + 1 + len(chosen) - index
        if stop <= total:
            return (*chosen[:index], *range(chosen[index] + 1, stop))
    return chosen
