"""Allocation with no pod involved. The generated cases cover even machines."""

from random import Random

import pytest

from nodekit import CPUSet
from nodekit.cpumanager import NotEnoughCPUsError, synthetic_topology, take_cpus
from tests import brute_force
from tests.builders import refusal
from tests.machines import machine, random_machine, some

EIGHT_CORES = synthetic_topology(cores_per_socket=8)


@pytest.mark.parametrize("seed", range(150))
def test_a_packed_take_follows_the_plain_rules_on_any_machine(seed):
    rng = Random(seed)
    topology = random_machine(rng)
    free = some(rng, topology.cpus)
    count = rng.randint(0, len(free))
    for spread, by_cache in [(False, False), (True, False), (False, True)]:
        taken = take_cpus(
            topology, count, available=free, spread_over_cores=spread, align_to_cache=by_cache
        )
        assert (len(taken), taken - free) == (count, CPUSet())
        assert taken == brute_force.packed(topology, free, count, spread=spread, by_cache=by_cache)


@pytest.mark.parametrize("seed", range(400))
def test_a_distributed_take_is_the_best_of_all_combinations(seed):
    rng = Random(seed)
    topology = random_machine(rng, fewest_nodes=rng.choice([1, 7, 7]), most_nodes=10)
    free = some(rng, topology.cpus, rng.choice([0.6, 0.8, 0.9, 1]))
    group, spread = rng.choice([1, 1, 2, topology.threads_per_core]), rng.random() < 0.2
    # Only wide takes have ties, and choices long enough to be overwritten.
    count = rng.randint(rng.choice([0, 1, 1]) * len(free) // 2, len(free))
    count -= count % group if rng.random() < 0.9 else 0
    for most_even in (False, True):
        taken = take_cpus(
            topology,
            count,
            available=free,
            distribute_over_numa=True,
            group_size=group,
            spread_over_cores=spread,
            most_even=most_even,
        )
        assert (len(taken), taken - free) == (count, CPUSet())
        assert taken == brute_force.distributed(
            topology, free, count, group, spread=spread, most_even=most_even
        )


@pytest.mark.parametrize(("count", "group"), [(7, 1), (50, 1), (131, 1), (90, 2), (200, 2)])
def test_distributing_over_64_fragmented_nodes_returns(count, group):
    topology = synthetic_topology(sockets=8, cores_per_socket=32, numa_nodes_per_socket=8)
    free = some(Random(count), topology.cpus, 0.6)
    taken = take_cpus(topology, count, available=free, distribute_over_numa=True, group_size=group)
    assert (len(taken), taken - free) == (count, CPUSet())
    shares = {len(taken & node) for node in topology.numa_nodes.values()}
    assert {share % group for share in shares} == {0}


@pytest.mark.parametrize(
    ("most_even", "shares"),
    [
        pytest.param(False, [4, 4, 4, 0, 0, 4], id="the kubelet swaps its fourth for the last"),
        pytest.param(True, [4, 4, 4, 4, 0, 0], id="most_even keeps the winner"),
    ],
)
def test_the_overwritten_choice(most_even, shares):
    topology = synthetic_topology(cores_per_socket=12, numa_nodes_per_socket=6)
    taken = take_cpus(topology, 16, distribute_over_numa=True, most_even=most_even)
    assert [len(taken & node) for node in topology.numa_nodes.values()] == shares


@pytest.mark.parametrize(
    ("topology", "free", "count", "options", "taken"),
    [
        pytest.param(
            machine("0-1 2 3"),
            "1-3",
            1,
            {},
            "2",
            id="a half-busy core is not whole, though one thread is the average",
        ),
        pytest.param(
            machine("0 1 2 3 4 5", sockets="0-3 4-5"),
            "1-5",
            3,
            {},
            "1,4-5",
            id="nor is a large socket whose free CPUs number the average",
        ),
        pytest.param(
            machine("0 1 2 3 4 5 6 7", nodes={0: "0-3", 1: "4-7"}, caches="0-2 3-4 5-7"),
            "1-6",
            4,
            {"align_to_cache": True},
            "1-4",
            id="a cache under two nodes counts once",
        ),
    ],
)
def test_where_the_kubelet_gives_busy_or_too_few_cpus(topology, free, count, options, taken):
    assert take_cpus(topology, count, available=free, **options) == CPUSet(taken)


def test_two_workers_share_what_a_process_is_allowed():
    """vllm-project/vllm#17930"""
    allowed = CPUSet("4-7,12-15")
    first = take_cpus(EIGHT_CORES, 4, available=allowed)
    second = take_cpus(EIGHT_CORES, 4, available=allowed - first)
    assert (str(first), str(second)) == ("4-5,12-13", "6-7,14-15")


def test_offline_cpus_are_not_available_even_if_listed():
    with pytest.raises(NotEnoughCPUsError) as caught:
        take_cpus(EIGHT_CORES.without("2-3"), 3, available="0-3,99")
    assert caught.value.code == "not-enough-cpus"
    assert str(caught.value) == "3 CPUs were asked for, but 2 are available (0-1)"


@pytest.mark.parametrize(
    ("count", "options", "says"),
    [
        (-1, {}, "count: expected a whole number of 0 or more; got -1"),
        (1.5, {}, "count: expected a whole number of 0 or more; got 1.5"),
        (2, {"group_size": 0}, "group_size: expected a whole number of 1 or more; got 0"),
        (2, {"align_to_cache": True, "distribute_over_numa": True}, "choose one"),
    ],
)
def test_impossible_arguments_are_refused(count, options, says):
    assert says in str(refusal(take_cpus, EIGHT_CORES, count, **options))
