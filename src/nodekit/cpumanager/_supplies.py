"""Preparing the hints of devices for the merge, without listing 2^n sets of n nodes.

The merge searches one resource as a rule, and needs the others listed. On a small machine they
are listed whole. On a large one, only sets that every rule accepts can be preferred, so one
search finds those for all.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from nodekit._cpuset import CPUSet
from nodekit._hints import Hint, SupplyHints
from nodekit._support.budget import Budget
from nodekit._support.node_sets import NodeSets
from nodekit.cpumanager._cpu_hints import CPUHints
from nodekit.cpumanager._node_search import NodeSearch
from nodekit.cpumanager._topology import Topology

MAX_NODES_LISTED = 8  # As many as a kubelet accepts by default.
MAX_SHARED_SETS = 512
MAX_STEPS = 20_000  # Fixed, so that `search_limit` never decides admission.

_MOST_READ = 1 << 17  # More than the merge accepts from one resource.


class Fitted(NamedTuple):
    resources: list[Iterable[Hint]]
    is_whole: bool = True
    has_best_preferred: bool = True


def fit_to_machine(
    resources: list[Iterable[Hint]], topology: Topology, *, single: bool, by_distance: bool
) -> Fitted:
    """Replace each `SupplyHints` with what the merge can read in bounded time."""
    nodes = sorted(topology.numa_nodes)
    fitted = [_over(nodes, each) if isinstance(each, SupplyHints) else each for each in resources]
    rules = {i: each for i, each in enumerate(fitted) if isinstance(each, CPUHints) and each}
    extra = [i for i in list(rules)[1:] if isinstance(resources[i], SupplyHints)]
    if single or not extra or len(nodes) <= MAX_NODES_LISTED:
        return Fitted(fitted)

    families, size = [rule._sets for rule in rules.values()], rules[extra[0]]._preferred_size
    budget = Budget(MAX_STEPS)
    shared = set(itertools.islice(_shared_sets(families, nodes, size, budget), MAX_SHARED_SETS))
    # They come lowest first, so the rest matter only if something else than the mask decides.
    by_mask = not by_distance and not any(rule._socket_rule for rule in rules.values())
    has_best = (bool(shared) and by_mask) or not (
        budget.exhausted or len(shared) == MAX_SHARED_SETS
    )
    shared |= {_richest(families, nodes, size), CPUSet(nodes).mask}
    for index, hints in enumerate(fitted):
        if index not in rules:
            fitted[index] = listed = list(itertools.islice(hints, _MOST_READ))
            shared |= {hint.nodes.mask for hint in listed if hint.preferred and hint.nodes}
    for index in extra:
        fitted[index] = _among(shared, rules[index])
    return Fitted(fitted, is_whole=False, has_best_preferred=has_best)


def _over(nodes: Sequence[int], hints: SupplyHints) -> Iterable[Hint]:
    """Restate a rule for the machine's nodes, including those that have none of the resource."""
    supply, required, need = hints.sets
    sets = NodeSets({node: supply.get(node, 0) for node in nodes}, required, need)
    return [] if required & ~sets.everything else CPUHints(sets, hints.preferred_size, None)


def _among(masks: set[int], rule: CPUHints) -> list[Hint]:
    narrowest = NodeSearch(rule._sets, Budget(MAX_STEPS)).best(rule._sets.sizes()[0])
    members = filter(rule._sets.holds, masks | {narrowest or 0})
    return [Hint(CPUSet.from_mask(mask), preferred=rule._prefers(mask)) for mask in members]


def _required(families: Sequence[NodeSets], nodes: Sequence[int]) -> int:
    return CPUSet(n for n in nodes if any(sets.required >> n & 1 for sets in families)).mask


def _shared_sets(
    families: Sequence[NodeSets], nodes: Sequence[int], size: int, budget: Budget
) -> Iterator[int]:
    """Yield the sets of one size that are in every family, in order of mask."""
    required = _required(families, nodes)
    optional = [node for node in nodes if not required >> node & 1]
    supplies = [[sets.supply.get(node, 0) for node in optional] for sets in families]
    needs = [sets.need - sets.supply_of(required & sets.everything) for sets in families]
    stack = [(required, len(optional), needs)] if required.bit_count() <= size else []
    while stack and budget.spend(1):
        chosen, below, needs = stack.pop()
        missing = size - chosen.bit_count()
        pairs = list(zip(supplies, needs, strict=True))
        if any(sum(heapq.nlargest(missing, supply[:below])) < need for supply, need in pairs):
            continue
        if not missing:
            yield chosen
        elif below >= missing:
            # With the highest node that is left, and before that, without it.
            top = below - 1
            rest = [need - supply[top] for supply, need in pairs]
            stack += [(chosen | 1 << optional[top], top, rest), (chosen, top, needs)]


def _richest(families: Sequence[NodeSets], nodes: Sequence[int], size: int) -> int:
    """The likeliest set to be in every family, in case the search ran out of steps."""
    required = _required(families, nodes)

    def worth(node: int) -> tuple[int, float]:
        shares = (sets.supply.get(node, 0) / max(sets.need, 1) for sets in families)
        return required >> node & 1, min(shares)

    return CPUSet(heapq.nlargest(size, nodes, key=worth)).mask
