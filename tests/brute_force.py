"""The kubelet's CPU allocation and hint merging, written plainly: try everything, keep the best.

These are slow on purpose, and share no code with the searches that they check.
"""

import itertools
import math

from nodekit import CPUSet, Hint


def ceil_div(a, b):
    return -(-a // b)


def ranked(topology, level, free):
    """The units of a level that have a free CPU: parent by parent, fewest free first, then id."""
    outer, inner = "numa_nodes", "sockets"
    if topology.num_sockets < topology.num_numa_nodes:
        outer, inner = inner, outer
    above = {outer: None, inner: outer, "cores": inner, "uncore_caches": "numa_nodes"}[level]
    units = {number: set(cpus) for number, cpus in getattr(topology, level).items()}
    listed = []
    for parent in ranked(topology, above, free) if above else [free]:
        below = [n for n in units if units[n] & parent & free and n not in listed]
        listed += sorted(below, key=lambda n: (len(units[n] & free), n))
    return [units[number] for number in listed]


def packed(topology, available, count, *, spread=False, by_cache=False):
    free, taken = set(available), set()
    threads = topology.threads_per_core
    whole_size = {"cores": threads, "sockets": topology.num_cpus // topology.num_sockets}

    def need():
        return count - len(taken)

    def take(cpus):
        taken.update(cpus)
        free.difference_update(cpus)

    def sweep(level):
        for unit in ranked(topology, level, free) if need() else ():
            if unit <= free and whole_size.get(level, len(unit)) == len(unit) <= need():
                take(unit)

    levels = ["numa_nodes", "sockets"]
    for level in levels if topology.num_sockets >= topology.num_numa_nodes else levels[::-1]:
        sweep(level)
    for cache in ranked(topology, "uncore_caches", free) if by_cache else ():
        if need() >= topology.num_cpus // topology.num_uncore_caches:
            sweep("uncore_caches")
        take(rest_from_one_cache(topology, cache, free, need()))
    if not spread:
        sweep("cores")
    units = ranked(topology, "sockets" if spread else "cores", free) if need() else ()
    take([cpu for unit in units for cpu in sorted(unit & free)][: need()])
    return CPUSet(taken)


def rest_from_one_cache(topology, cache, free, need):
    threads = topology.threads_per_core
    cores = [set(core) & free for core in topology.cores.values() if set(core) & cache & free]
    cpus = sorted(set().union(*cores[: ceil_div(need, threads)]))
    if need % 2 and threads > 1 and len(cpus) > need:
        cpus.pop()
    return cpus if len(cpus) == need else []


def distributed(topology, available, count, group, *, spread=False, most_even=False):
    if not count or count % group:
        return packed(topology, available, count, spread=spread)
    nodes = ranked(topology, "numa_nodes", set(available))
    counts = [len(node & set(available)) for node in nodes]
    per_node = ceil_div(ceil_div(topology.num_cpus, group), topology.num_numa_nodes)
    for width in range(ceil_div(count // group, per_node), min(count // group, len(nodes)) + 1):
        share = count // width // group * group
        rest = count - width * share
        if not (outcomes := list(candidates(counts, width, share, rest, group))):
            continue
        score, members, subset, with_room = min(outcomes, key=lambda outcome: outcome[0])
        chosen = draws(counts, members, share, subset, rest, group)
        if not most_even:
            members = overwritten(members, last_visited(members, score, len(nodes)))
            subset = overwritten(subset, with_room)
            chosen = draws(counts, members, share, subset, rest, group) or chosen
        taken = CPUSet()
        for node, amount in chosen:
            taken |= packed(topology, (available - taken) & nodes[node], amount, spread=spread)
        return taken
    return packed(topology, available, count, spread=spread)


def candidates(counts, width, share, rest, group):
    """Yield the score, members, subset and members with room of each way, in visiting order."""
    for members in itertools.combinations(range(len(counts)), width):
        if any(counts[node] < share for node in members):
            continue
        with_room = tuple(node for node in members if counts[node] - share >= group)
        for size in range(len(with_room), 0, -1) if rest else [0]:
            for subset in itertools.combinations(with_room, size):
                if chosen := draws(counts, members, share, subset, rest, group):
                    left = list(counts)
                    for node, amount in chosen:
                        left[node] -= amount
                    yield deviation(left), members, subset, with_room


def draws(counts, members, share, subset, rest, group):
    """Each node and amount to take, in order, or None if some node is too small."""
    left = [count - share * (node in members) for node, count in enumerate(counts)]
    if min(left) < 0 or sum(left[node] // group * group for node in subset) < rest:
        return None
    chosen, turns = [(node, share) for node in members], itertools.cycle(subset)
    while rest:
        if left[node := next(turns)] >= group:
            chosen.append((node, group))
            left[node] -= group
            rest -= group
    return chosen


def deviation(counts):
    def rounded(number):
        return math.floor(number * 1000 + 0.5) / 1000

    mean = rounded(sum(counts) / len(counts))
    return rounded(math.sqrt(sum((count - mean) ** 2 for count in counts) / len(counts)))


def surviving(size):
    return size if size <= 3 else 3 if size == 4 else 5 if size <= 8 else 9 if size <= 16 else 17


def overwritten(choice, source):
    kept = surviving(len(choice))
    return (*choice[:kept], *source[len(source) - (len(choice) - kept) :])


def last_visited(members, score, total):
    if score > 0:
        return tuple(range(total))
    kept = surviving(len(members))
    later = (c for c in itertools.combinations(range(total), len(members)) if c > members)
    following = next(later, members)
    return following if following[:kept] == members[:kept] else members


def cpu_hints(topology, count, available, reusable, *, align_by_socket=False):
    nodes = {node: set(cpus) for node, cpus in topology.numa_nodes.items() if cpus}
    inside = {
        chosen: set().union(*(nodes[node] for node in chosen))
        for size in range(1, len(nodes) + 1)
        for chosen in itertools.combinations(nodes, size)
    }
    width = min((len(c) for c, cpus in inside.items() if len(cpus) >= count), default=len(nodes))
    available, reusable = set(available), set(reusable)
    sockets = [set(cpus) for cpus in topology.sockets.values()]

    def is_preferred(chosen):
        if len(chosen) == width or not align_by_socket:
            return len(chosen) == width
        touched = sum(1 for socket in sockets if socket & inside[chosen])
        return touched == ceil_div(width, topology.num_numa_nodes // topology.num_sockets)

    return [
        Hint(chosen, preferred=is_preferred(chosen))
        for chosen, cpus in inside.items()
        if reusable <= cpus and len(reusable) + len(available & cpus) >= count
    ]


def hint_lists(providers, policy):
    """One list of (nodes, preferred) for each resource."""
    lists = []
    for provider in providers:
        for hints in provider.values() if provider else [None]:
            hints = [Hint(None)] if hints is None else hints or [Hint(None, preferred=False)]
            pairs = [(h.nodes and frozenset(h.nodes), h.preferred) for h in hints]
            if policy == "single-numa-node":
                pairs = [(n, True) for n, liked in pairs if liked and (n is None or len(n) == 1)]
            lists.append(pairs)
    return lists


def merged_candidates(topology, lists):
    found = set()
    for picks in itertools.product(*lists):
        sets = {nodes for nodes, _ in picks if nodes is not None}
        if nodes := frozenset(topology.numa_nodes).intersection(*sets):
            found.add((nodes, len(sets) <= 1 and all(preferred for _, preferred in picks)))
    return found or {(frozenset(topology.numa_nodes), False)}


def merge(topology, providers, policy, *, prefer_closest=False):
    """Return the best hint, and whether the policy admits it."""
    ids, lists = list(topology.numa_nodes), hint_lists(providers, policy)
    single = policy == "single-numa-node"
    ideal = max((min((len(n) for n, _ in each if n), default=0) for each in lists), default=0)
    sizes = [*range(ideal, 0, -1), *range(ideal + 1, len(ids) + 1)]

    def order(candidate):
        nodes, preferred = candidate
        distance = 0
        if prefer_closest and not single:
            pairs = itertools.product(nodes, repeat=2)
            distance = sum(topology.distances[a][ids.index(b)] for a, b in pairs) / len(nodes) ** 2
        size = len(nodes) if preferred else sizes.index(len(nodes))
        return not preferred, size, distance, sum(1 << node for node in nodes)

    nodes, preferred = min(merged_candidates(topology, lists), key=order)
    hint = Hint(None if single and nodes == set(ids) else nodes, preferred=preferred)
    return hint, preferred or policy == "best-effort"
