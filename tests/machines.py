"""Made-up machines and CPU manager settings: written out, or drawn from a seeded `Random`."""

import itertools

from nodekit import CPUSet
from nodekit.cpumanager import CPU, Settings, Topology


def static(reserved="0", **options):
    return Settings(policy="static", reserved_cpus=reserved, **options)


def machine(cores, *, sockets=None, nodes=None, caches=None, **details):
    """`cores`, `sockets` and `caches` are spaced CPU lists. `nodes` maps ids to CPU lists."""
    everything = ",".join(cores.split())
    nodes = nodes or {0: everything}
    levels = [
        {min(CPUSet(cpus)): cpus for cpus in cores.split()},
        dict(enumerate((sockets or everything).split())),
        nodes,
        dict(enumerate((caches or sockets or everything).split())),
    ]
    units = [{cpu: n for n, cpus in level.items() for cpu in CPUSet(cpus)} for level in levels]
    return Topology(
        (CPU(cpu, *(unit[cpu] for unit in units)) for cpu in CPUSet(everything)),
        cpuless_nodes=[node for node, cpus in nodes.items() if not cpus],
        **details,
    )


def random_machine(rng, *, fewest_nodes=1, most_nodes=4):
    """Each oddity is there in some machines and not in others, since even ones have more ties."""
    hybrid, uneven, offline, sparse, straddling, split_nodes = (
        rng.random() < 0.35 for _ in range(6)
    )
    count = rng.randint(fewest_nodes, most_nodes)
    ids = sorted(rng.sample(range(300), count)) if sparse else list(range(count))
    cpuless = rng.sample(ids, min(rng.choice([0, 0, 1, 2]), count - 1))
    threads, cores_per_node = rng.choice([1, 2, 2, 2, 4]), rng.randint(1, 5)
    nodes_per_socket = rng.choice([1, 2, 3, 4])

    cores, socket, cache = [], 0, 0
    for position, node in enumerate(node for node in ids if node not in cpuless):
        for index in range(rng.randint(1, 6) if uneven else cores_per_node):
            starts_socket = position % nodes_per_socket == 0 and index == 0
            if starts_socket or (split_nodes and rng.random() < 0.3):
                socket, cache = socket + 1, cache + 1
            elif rng.random() < 0.25 or (index == 0 and not straddling):
                cache += 1
            size = 1 if hybrid and rng.random() < 0.4 else threads
            cores.append((size, (socket, node, cache)))

    slots = [(core, thread) for core, (size, _) in enumerate(cores) for thread in range(size)]
    if rng.random() < 0.5:
        slots.sort(key=lambda slot: slot[::-1])
    number = {slot: cpu for cpu, slot in enumerate(slots)}
    topology = Topology(
        (CPU(cpu, number[core, 0], *cores[core][1]) for (core, _), cpu in number.items()),
        cpuless_nodes=cpuless,
        distances=random_distances(rng, ids),
    )
    return topology.without(some(rng, topology.cpus - 0, 0.15) if offline else ())


def random_distances(rng, nodes):
    values = rng.choice([[20], [12, 32], range(11, 60)])
    far = {pair: rng.choice(values) for pair in itertools.product(nodes, repeat=2)}
    if rng.random() < 0.5:
        far = {(a, b): far[min(a, b), max(a, b)] for a, b in far}
    return {a: [10 if a == b else far[a, b] for b in nodes] for a in nodes}


def some(rng, items, share=None):
    share = rng.choice([0.3, 0.6, 0.9, 1]) if share is None else share
    return CPUSet(item for item in items if rng.random() < share)


def random_settings(rng, topology):
    """Static settings that suit the machine. Every legal mix of options can come up."""

    def maybe(*names):
        return {name: rng.random() < 0.35 for name in names}

    policy = rng.choice(["none", "best-effort", "restricted", "single-numa-node"])
    options = maybe("strict_reservation", "prefer_closest", "keep_running_pods", "most_even")
    if way := rng.choice([None, "distribute_over_numa", "align_to_cache", "spread_over_cores"]):
        options[way] = True
    if way != "spread_over_cores":
        options |= maybe("full_cores_only")
    if policy != "single-numa-node" and topology.num_sockets <= topology.num_numa_nodes:
        options |= maybe("align_by_socket")
    if rng.random() < 0.2:
        options["allocate_from"] = some(rng, topology.cpus | topology.offline_cpus, 0.7)
    count = rng.randint(1, min(3, topology.num_cpus))
    return static(
        rng.sample(list(topology.cpus), count) if rng.random() < 0.5 else "",
        reserved_count=count,
        topology_policy=policy,
        topology_scope=rng.choice(["container", "pod"]),
        **options,
    )
