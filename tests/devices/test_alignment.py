import itertools
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from nodekit import CPUSet, Hint, NodekitError, cpumanager
from nodekit.devices import Device, Ledger, device_hints
from nodekit.testing import pod
from tests.builders import refusal
from tests.devices.gpus import GPU, ids, ledger_of, manager_for, on_nodes, using, wanting


def machine_of(nodes):
    return cpumanager.synthetic_topology(sockets=nodes, cores_per_socket=4, threads_per_core=1)


def test_a_hint_is_preferred_if_an_idle_machine_could_do_no_better():
    ledger = ledger_of(0, 0, 1, 1)
    for node in "01":
        ledger.admit(wanting(f"on{node}", 1), hint=Hint(node))
    assert list(ledger(wanting("two", 2), "app")[GPU]) == [Hint("0-1", preferred=False)]
    assert not ledger(wanting("three", 3), "app")[GPU]
    assert list(ledger(wanting("on1", 1), "app")[GPU]) == [Hint("1"), Hint("0-1", preferred=False)]
    assert refusal(device_hints, [], -1).where == ("count",)


def test_each_container_is_aligned_with_its_own_gpu():
    manager = manager_for(ledger := ledger_of(0, 1))
    allocation = ledger.admit(pod(containers=[using("x", 1), using("y", 1)]), cpu_manager=manager)
    assert ids(allocation) == {"x": "a", "y": "b"}
    assert allocation.cpus == {"x": CPUSet(1), "y": CPUSet(4)}
    assert json.loads(json.dumps(allocation.to_dict()))["containers"]["y"]["cpus"] == "4"


def test_a_container_follows_the_gpu_that_it_reuses():
    manager = manager_for(ledger := ledger_of(0, 1, 1))
    web = pod(initContainers=[using("i", 2, "500m")], containers=[using("x", 1)])
    allocation = ledger.admit(web, cpu_manager=manager)
    assert (ids(allocation), allocation.cpus) == ({"i": "bc", "x": "b"}, {"x": CPUSet(4)})


def test_in_pod_scope_one_node_must_serve_the_pod_s_peak():
    manager = manager_for(ledger := ledger_of(0, 1, 1), topology_scope="pod")
    web = pod(initContainers=[using("i", 2)], containers=[using("x", 1), using("y", 1)])
    for _ in range(2):
        assert ids(ledger.admit(web, cpu_manager=manager)) == {"i": "bc", "x": "b", "y": "c"}


@pytest.mark.parametrize(
    ("policy", "gpus", "cpus", "status", "code"),
    [
        ("none", 2, 1, "UnexpectedAdmissionError", "too-few-devices"),
        ("best-effort", 2, 1, "UnexpectedAdmissionError", "too-few-devices"),
        ("restricted", 2, 1, "TopologyAffinityError", "too-few-devices"),
        ("restricted", 1, 5, "TopologyAffinityError", "topology-affinity"),
        ("best-effort", 1, 9, "UnexpectedAdmissionError", "too-few-cpus"),
    ],
)
def test_a_pod_gets_cpus_and_devices_or_neither(policy, gpus, cpus, status, code):
    manager = manager_for(ledger := ledger_of(1), policy)
    rejection = ledger.admit(wanting("one", gpus, cpus), cpu_manager=manager).rejection
    assert (rejection.status_reason, rejection.reason.code) == (status, code)
    assert (ledger.assignments, manager.state.assignments) == ({}, {})


def test_both_are_kept_across_a_restart_and_released_together():
    manager = manager_for(ledger := ledger_of(0, 1))
    ledger.set_health(GPU, "a", healthy=False)
    before = ledger.admit(wanting("one", 1), cpu_manager=manager)
    manager = manager_for(ledger := Ledger(state=ledger.to_dict()))
    after = ledger.admit(wanting("one", 1), cpu_manager=manager)
    assert (ids(after), after.cpus) == (ids(before), before.cpus)
    assert ledger.remove("uid-one", cpu_manager=manager) == {GPU: ("b",)}
    assert manager.available == manager.allocatable


@pytest.mark.parametrize("scope", ["container", "pod"])
def test_a_pod_that_spans_nodes_is_not_rejected_when_one_of_its_gpus_vanishes(scope):
    manager = manager_for(ledger := ledger_of(0, 1), topology_scope=scope)
    before = ledger.admit(wanting("wide", 2, 6), cpu_manager=manager)
    ledger.register(GPU, on_nodes(0))
    after = ledger.admit(wanting("wide", 2, 6), cpu_manager=manager)
    assert (ids(after), after.cpus) == ({"app": "ab"}, before.cpus)


def test_a_manager_that_lacks_the_provider_is_an_error_and_not_a_silent_misalignment():
    manager = manager_for(Ledger())
    with pytest.raises(NodekitError, match=r"providers=\[ledger\]"):
        ledger_of(1).admit(wanting("one", 1), cpu_manager=manager)
    assert manager.available == manager.allocatable


def test_threads_may_use_the_ledger_and_the_manager_at_once():
    manager = manager_for(ledger := ledger_of(0, 0, 1, 1))

    def work(number):
        each = wanting(f"p{number}", 1)
        manager.admit(each) if number % 2 else ledger.admit(each, cpu_manager=manager)
        ledger.remove(each, cpu_manager=manager)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(100)))
    assert (ledger.resources[GPU].free, manager.available) == (4, manager.allocatable)


def every_hint(devices, count, nodes):
    """What the kubelet lists: each set of the machine's nodes that has enough."""
    sizes = range(1, nodes + 1)
    sets = [each for size in sizes for each in itertools.combinations(range(nodes), size)]

    def enough(pool):
        return [each for each in sets if sum(d.numa_node in each for d in pool) >= count]

    least = min(map(len, enough(devices)), default=nodes)
    return [Hint(s, preferred=len(s) == least) for s in enough([d for d in devices if d.healthy])]


def both_merges(seed, nodes, resources):
    """Merge random resources as rules, and as the kubelet's whole lists."""
    rng, machine = random.Random(seed), machine_of(nodes)
    free = [cpu for cpu in machine.cpus if rng.random() < 0.85]
    cpu = {"cpu": cpumanager.cpu_hints(machine, rng.randint(1, 9), available=free)}
    rules, lists = (dict(cpu), dict(cpu)) if rng.random() < 0.7 else ({}, {})
    for name in resources:
        devices = [
            Device(str(n), numa_node=rng.randrange(nodes), healthy=rng.random() < 0.85)
            for n in range(rng.randint(1, 12))
        ]
        count = rng.randint(1, 4)
        rules[name], lists[name] = device_hints(devices, count), every_hint(devices, count, nodes)
    policy = rng.choice(["best-effort", "restricted", "single-numa-node"])
    options = {"policy": policy, "prefer_closest": rng.random() < 0.3}
    return [cpumanager.merge_hints(machine, [each], **options) for each in (rules, lists)]


def test_on_a_small_machine_the_rule_merges_exactly_as_the_kubelet_s_lists_do():
    for seed in range(300):
        by_rule, by_list = both_merges(seed, seed % 5 + 1, ["gpu", "nic"][: seed % 2 + 1])
        assert by_rule == by_list, seed


def test_on_a_larger_machine_admission_is_the_same_and_any_other_difference_is_marked():
    for seed in range(60):
        by_rule, by_list = both_merges(seed, 9, ["gpu", "nic"][: 1 + (seed % 6 == 0)])
        assert (by_rule.admitted, by_rule.hint.preferred) == (
            by_list.admitted,
            by_list.hint.preferred,
        )
        assert by_rule.hint == by_list.hint or not (by_rule.exact or by_rule.hint.preferred), seed


@pytest.mark.parametrize("count", [1, 8, 30])
def test_64_nodes_with_a_gpu_each_are_never_listed(count):
    ledger = Ledger()
    ledger.register(GPU, [Device(f"g{node}", numa_node=node) for node in range(64)])
    manager = manager_for(ledger, nodes=64)
    allocation = ledger.admit(wanting("big", count, 4 * count), cpu_manager=manager)
    # Node 0 has a reserved CPU, so it cannot give four.
    assert allocation.grants["app"][GPU].ids == tuple(f"g{n + 1}" for n in range(count))
    assert allocation.cpus["app"] == CPUSet(range(4, 4 + 4 * count))


def test_on_a_large_machine_another_provider_s_list_is_still_honoured():
    machine, gpus = machine_of(64), [Device(str(node), numa_node=node) for node in range(64)]
    hints = {"cpu": cpumanager.cpu_hints(machine, 16), "gpu": device_hints(gpus, 4)}
    alignment = cpumanager.merge_hints(machine, [hints, {"nic": iter([Hint("60-63")])}])
    assert (alignment.hint, alignment.exact) == (Hint("60-63"), True)


def test_a_device_on_a_node_that_the_machine_lacks_cannot_be_aligned():
    hints = {"gpu": device_hints(on_nodes(7))}
    assert not cpumanager.merge_hints(machine_of(2), [hints], policy="restricted")
