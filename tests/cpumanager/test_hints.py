"""Listing and merging hints."""

import itertools
from random import Random

import attrs
import pytest

from nodekit import CPUSet, Hint
from nodekit.cpumanager import CPUManager, cpu_hints, merge_hints, synthetic_topology
from tests import brute_force
from tests.builders import guaranteed, refusal
from tests.machines import machine, random_distances, random_machine, some, static

POLICIES = ["best-effort", "restricted", "single-numa-node"]


def nodes_of_four_cpus(count):
    return synthetic_topology(sockets=count // 4, cores_per_socket=8, numa_nodes_per_socket=4)


def random_provider(rng, topology, own_hints):
    def hint():
        if own_hints and rng.random() < 0.4:  # Unrelated sets would hardly ever agree.
            nodes = rng.choice(own_hints[: rng.choice([3, 20, None])]).nodes
        else:
            nodes = some(rng, topology.numa_nodes, rng.choice([0.2, 0.5, 0.9])) or None
        return Hint(nodes, preferred=rng.random() < 0.7)

    hints = [hint() for _ in range(rng.choice([0, 1, 2, 3, 4, 4]))]
    return rng.choice([None, {}, {"device": None}, *[{"device": hints}] * 9])


def random_merge(rng):
    """Return a machine, and its providers with the CPU's hints both as a rule and listed."""
    topology = random_machine(rng, most_nodes=10)
    reusable = some(rng, topology.cpus, rng.choice([0, 0, 0.05]))
    free = some(rng, topology.cpus - reusable)
    count = rng.randint(1, len(free | reusable) // rng.choice([1, 1, 2, 4]) + 1)
    by_socket = topology.num_sockets <= topology.num_numa_nodes and rng.random() < 0.5
    rule = cpu_hints(topology, count, available=free, reusable=reusable, align_by_socket=by_socket)
    listed = brute_force.cpu_hints(topology, count, free, reusable, align_by_socket=by_socket)
    others = [random_provider(rng, topology, listed) for _ in range(rng.choice([0, 0, 1, 1, 2]))]
    return topology, [{"cpu": rule}, *others], [{"cpu": listed}, *others]


@pytest.mark.parametrize("seed", range(200))
def test_the_search_finds_the_best_of_all_combinations(seed):
    rng = Random(seed)
    topology, providers, listed = random_merge(rng)
    assert list(providers[0]["cpu"]) == listed[0]["cpu"]
    rng.shuffle(providers)
    for policy in POLICIES:
        closest = rng.random() < 0.6
        best = brute_force.merge(topology, listed, policy, prefer_closest=closest)
        for given in (providers, listed):
            found = merge_hints(topology, given, policy=policy, prefer_closest=closest)
            assert (found.hint, found.admitted, found.exact) == (*best, True)


@pytest.mark.parametrize("seed", range(100))
def test_under_any_limit_the_hint_is_a_candidate_and_if_called_exact_the_best(seed):
    rng = Random(seed)
    topology, providers, listed = random_merge(rng)
    candidates = brute_force.merged_candidates(topology, brute_force.hint_lists(listed, ""))
    best, _ = brute_force.merge(topology, listed, "best-effort", prefer_closest=True)
    for limit in (0, 40, 300):
        found = merge_hints(topology, providers, prefer_closest=True, search_limit=limit)
        if found.hint.preferred:
            assert (frozenset(found.hint.nodes), True) in candidates
        assert frozenset(found.hint.nodes) in {nodes for nodes, _ in candidates}
        assert found.hint == best or not found.exact


def test_past_the_limit_the_result_says_so_and_still_has_room():
    rng, topology = Random(0), nodes_of_four_cpus(64)
    far = {a: [10 if a == b else rng.randint(11, 99) for b in range(64)] for a in range(64)}
    topology = attrs.evolve(topology, distances=far)
    free = some(rng, topology.cpus, 0.9)
    hints = cpu_hints(topology, 62, available=free)
    found = merge_hints(topology, [{"cpu": hints}], policy="restricted", prefer_closest=True)
    assert (found.exact, found.admitted, len(found.hint.nodes)) == (False, True, 16)
    assert sum(len(topology.numa_nodes[node] & free) for node in found.hint.nodes) >= 62
    assert str(found).endswith("(the best found within the search limit)")
    assert found.to_dict()["exact"] is False


def test_the_managers_search_limit_reaches_each_placement():
    topology = nodes_of_four_cpus(8)
    topology = attrs.evolve(topology, distances=random_distances(Random(5), range(8)))
    for limit, exact in [(0, False), (10**6, True)]:
        settings = static(topology_policy="restricted", prefer_closest=True, search_limit=limit)
        placement = CPUManager(topology, settings).admit(guaranteed("db", 12)).placements["app"]
        assert (len(placement.cpus), placement.alignment.exact) == (12, exact)
        assert placement.exact == exact


@pytest.mark.parametrize("limit", [0, 40, 10**6])
@pytest.mark.parametrize(
    ("reserved", "sockets"),
    [
        pytest.param("0,2,4,6,8,10,12,14,1", [1], id="only the second socket has room"),
        pytest.param("0,2,4,6,8,10,12,14,1,9", [], id="neither has"),
    ],
)
def test_with_align_by_socket_the_search_limit_never_decides_admission(limit, reserved, sockets):
    topology = nodes_of_four_cpus(8)  # With a CPU of each reserved, 12 take a whole socket.
    settings = static(
        reserved, topology_policy="restricted", align_by_socket=True, search_limit=limit
    )
    admission = CPUManager(topology, settings).admit(guaranteed("db", 12))
    assert sorted({topology.cpu(cpu).socket for cpu in admission.state.assigned}) == sockets


def test_endless_hints_are_refused():
    providers = [{"gpu": itertools.repeat(Hint("0"))}]
    assert refusal(merge_hints, nodes_of_four_cpus(4), providers).code == "too-large"


def test_a_fragmented_machine_of_64_nodes_gets_an_exact_answer():
    topology = nodes_of_four_cpus(64)
    free = CPUSet(topology.cores) | topology.numa_nodes[40] | topology.numa_nodes[63]
    found = merge_hints(topology, [{"cpu": cpu_hints(topology, 14, available=free)}])
    assert (found.hint, found.exact) == (Hint("0-2,40,63", preferred=False), True)


def test_nodes_without_cpus_make_no_hints():
    """kubernetes/kubernetes#135541"""
    topology = machine("0 1 2 3", nodes=dict.fromkeys(range(34), "") | {0: "0-1", 1: "2-3"})
    assert list(cpu_hints(topology, 2)) == [Hint("0"), Hint("1"), Hint("0-1", preferred=False)]
    manager = CPUManager(topology, static(topology_policy="single-numa-node"))
    assert manager.admit(guaranteed("db", 2)).placements["app"].cpus == CPUSet("2-3")


@pytest.mark.parametrize(
    ("preferred", "best"),
    [
        pytest.param(["2 5", "5 6", "1 5", "5"], Hint("5"), id="all prefer one node"),
        pytest.param(["2", "3", "4", "5"], Hint("0", preferred=False), id="they disagree"),
    ],
)
def test_four_providers_of_255_hints(preferred, best):
    """kubernetes/kubernetes#131738"""
    sets = [CPUSet.from_mask(mask) for mask in range(1, 256)]
    providers = [
        {"device": [Hint(nodes, preferred=str(nodes) in liked.split()) for nodes in sets]}
        for liked in preferred
    ]
    found = merge_hints(nodes_of_four_cpus(8), providers)
    assert (found.hint, found.exact) == (best, True)


def test_lists_too_long_to_intersect_give_a_hint_that_is_not_called_exact():
    hints = [Hint(CPUSet.from_mask(mask), preferred=False) for mask in range(1, 4096)]
    found = merge_hints(nodes_of_four_cpus(12), [{"gpu": hints}, {"nic": hints}])
    assert (found.hint, found.exact) == (Hint("0", preferred=False), False)


SPARSE = machine(
    "0 1 2 3 4 5",
    nodes={0: "0-1", 8: "2-3", 252: "4-5"},
    distances={0: [10, 40, 30], 8: [40, 10, 20], 252: [30, 20, 10]},
)


@pytest.mark.parametrize(("closest", "nodes"), [(False, "0,8"), (True, "8,252")])
def test_node_ids_may_be_sparse_and_above_63_and_distances_go_by_position(closest, nodes):
    found = merge_hints(SPARSE, [{"cpu": cpu_hints(SPARSE, 4)}], prefer_closest=closest)
    assert found.hint == Hint(nodes)


def test_preferring_the_closest_names_the_nodes_without_distances():
    topology = attrs.evolve(SPARSE, distances={0: [10, 40, 30], 8: [40]})
    error = refusal(merge_hints, topology, [], prefer_closest=True)
    assert error.code == "no-numa-distances"
    assert "NUMA nodes 8,252 lack" in str(error)


@pytest.mark.parametrize(
    ("policy", "nic", "code", "says"),
    [
        ("none", "8", "not-aligned", "the topology policy is none"),
        ("restricted", "0", "aligned", "aligned to NUMA node 0"),
        ("best-effort", "0,8", "misaligned", "best-effort settles for NUMA node 0 (not preferred)"),
        ("restricted", "0,8", "refused", "restricted demands one"),
    ],
)
def test_an_alignment_gives_its_reason(policy, nic, code, says):
    found = merge_hints(SPARSE, [{"gpu": [Hint("0")], "nic": [Hint(nic)]}], policy=policy)
    assert found.reason.code == code
    assert str(found).endswith(says)
