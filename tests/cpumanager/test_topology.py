import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodekit import CPUSet
from nodekit.cpumanager import CPU, Topology, synthetic_topology
from tests.builders import refusal

SERVER = synthetic_topology(sockets=2, cores_per_socket=2)


@pytest.mark.parametrize(
    ("shape", "unit", "groups"),
    [
        ({}, "cores", "0,4 1,5 2,6 3,7"),
        ({"adjacent_threads": True}, "cores", "0-1 2-3 4-5 6-7"),
        ({"threads_per_core": 1}, "cores", "0 1 2 3"),
        ({"efficiency_cores_per_socket": 2}, "cores", "0,4 1,5 2 3"),
        ({"sockets": 2}, "sockets", "0-3,8-11 4-7,12-15"),
        ({"numa_nodes_per_socket": 2}, "numa_nodes", "0-1,4-5 2-3,6-7"),
        (
            {"numa_nodes_per_socket": 2, "caches_per_numa_node": 2},
            "uncore_caches",
            "0,4 1,5 2,6 3,7",
        ),
    ],
)
def test_synthetic_machines_of_four_cores_a_socket(shape, unit, groups):
    topology = synthetic_topology(cores_per_socket=4, **shape)
    assert " ".join(map(str, getattr(topology, unit).values())) == groups


def test_a_hybrid_machine_has_one_thread_a_core_as_the_kubelet_rounds():
    topology = synthetic_topology(cores_per_socket=4, efficiency_cores_per_socket=1)
    assert (str(topology.efficiency_cpus), topology.threads_per_core) == ("3", 1)


def test_synthetic_distances_grow_from_node_to_socket_to_machine():
    topology = synthetic_topology(sockets=2, cores_per_socket=2, numa_nodes_per_socket=2)
    assert (topology.distances[0], topology.distances[3]) == ((10, 12, 32, 32), (32, 32, 12, 10))


@pytest.mark.parametrize(
    ("shape", "says"),
    [
        ({"sockets": 0}, "sockets: expected a whole number of 1 or more; got 0"),
        ({"threads_per_core": "2"}, "threads_per_core: expected a whole number"),
        ({"sockets": 10**9}, "at most 8192 CPUs"),
        ({"numa_nodes_per_socket": 2000}, "at most 1024 NUMA nodes"),
        ({"numa_nodes_per_socket": 3}, "splits evenly into 3"),
        ({"efficiency_cores_per_socket": 4}, "0 to 3 efficiency cores"),
    ],
)
def test_impossible_machines_are_refused(shape, says):
    assert says in str(refusal(synthetic_topology, cores_per_socket=4, **shape))


@pytest.mark.parametrize("cpus", [[], [CPU(0, 0, 0, 0, 0), CPU(0, 0, 1, 0, 0)]])
def test_a_topology_has_cpus_and_each_once(cpus):
    assert "at least one CPU, and each CPU once" in str(refusal(Topology, cpus))


def test_taking_cpus_offline_renames_cores_and_keeps_emptied_nodes():
    topology = SERVER.without("0,2-3,6-7,99")
    assert topology.cpu(4) == CPU(id=4, core=4, socket=0, numa_node=0, uncore_cache=0)
    assert json.loads(json.dumps(topology.to_dict())) == {
        "num_cpus": 3,
        "num_cores": 2,
        "num_sockets": 1,
        "num_numa_nodes": 1,
        "num_uncore_caches": 1,
        "cpus": [
            {"id": cpu, "core": core, "socket": 0, "numa_node": 0, "uncore_cache": 0}
            for cpu, core in [(1, 1), (4, 4), (5, 1)]
        ],
        "numa_nodes": [0, 1],
        "distances": {"0": [10, 32], "1": [32, 10]},
        "offline_cpus": "0,2-3,6-7",
        "efficiency_cpus": "",
        "isolated_cpus": "",
    }
    assert "an online CPU (1,4-5); got 0" in str(refusal(topology.cpu, 0))


def test_a_topology_is_a_value():
    again = pickle.loads(pickle.dumps(SERVER))
    assert len({SERVER, again, Topology(reversed(SERVER.threads), distances=SERVER.distances)}) == 1


@given(
    st.builds(
        synthetic_topology,
        sockets=st.integers(1, 3),
        cores_per_socket=st.sampled_from([4, 8]),
        threads_per_core=st.integers(1, 4),
        numa_nodes_per_socket=st.integers(1, 2),
        caches_per_numa_node=st.integers(1, 2),
        efficiency_cores_per_socket=st.integers(0, 3),
        adjacent_threads=st.booleans(),
    ),
    st.sets(st.integers(0, 30).filter(lambda cpu: cpu != 3)),
)
def test_each_unit_divides_the_online_cpus_and_lies_within_the_next(machine, offline):
    topology = machine.without(offline)
    assert topology.cpus == machine.cpus - offline
    assert all(core == min(cpus) for core, cpus in topology.cores.items())
    for groups in (topology.cores, topology.uncore_caches, topology.numa_nodes, topology.sockets):
        assert sorted(cpu for cpus in groups.values() for cpu in cpus) == list(topology.cpus)
    for cpu in map(topology.cpu, topology.cpus):
        core, cache = topology.cores[cpu.core], topology.uncore_caches[cpu.uncore_cache]
        node, socket = topology.numa_nodes[cpu.numa_node], topology.sockets[cpu.socket]
        assert CPUSet(cpu.id) <= core <= cache <= node <= socket
