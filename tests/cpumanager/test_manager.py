"""The manager's reasons, its seams, and where it departs from the kubelet."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from nodekit import CPUSet, Hint, NodekitError
from nodekit.cpumanager import CheckpointError, CPUManager, Settings, synthetic_topology
from nodekit.testing import container, pod
from nodekit.testing._pods import resources
from tests.builders import guaranteed, refusal, whole
from tests.machines import machine, static

ONE_NODE = synthetic_topology(cores_per_socket=4, adjacent_threads=True)
TWO_NODES = synthetic_topology(sockets=2, cores_per_socket=4, adjacent_threads=True)
HYBRID = synthetic_topology(
    cores_per_socket=14, efficiency_cores_per_socket=8, adjacent_threads=True
)


def cpus(admission):
    assert admission.rejection is None
    return {name: str(placed.cpus or "") for name, placed in admission.placements.items()}


@pytest.mark.parametrize(
    ("source", "code", "says"),
    [
        (guaranteed("a", "2000m"), "exclusive", "CPUs 2-3: Guaranteed, with a whole request of 2"),
        (
            guaranteed("a", 4, initContainers=[whole("setup", 2)]),
            "exclusive",
            "CPUs 2-5: Guaranteed, with a whole request of 4; reuses 2-3 from an init container",
        ),
        (
            guaranteed("a", "1500m"),
            "fractional-request",
            "shared CPUs: request 1500m is not a whole number",
        ),
        (
            pod(limits="cpu=2"),
            "not-guaranteed",
            "shared CPUs: the pod is Burstable, not Guaranteed",
        ),
        (pod(), "not-guaranteed", "shared CPUs: the pod is BestEffort, not Guaranteed"),
        (
            guaranteed("a", 2, resources=resources(limits="cpu=2 memory=1Mi")),
            "pod-level-resources",
            "shared CPUs: the pod sets pod-level resources",
        ),
        (pod(status={"qosClass": "Guaranteed"}), "no-request", "shared CPUs: it requests no cpu"),
        (
            guaranteed(
                "resizing",
                4,
                status={"containerStatuses": [{"name": "app", "allocatedResources": {"cpu": 2}}]},
            ),
            "exclusive",
            "CPUs 2-3: Guaranteed, with a whole request of 2",
        ),
    ],
)
def test_each_container_is_told_why(source, code, says):
    placement = CPUManager(ONE_NODE, static()).admit(source).placements["app"]
    assert (placement.reason.code, str(placement)) == (code, says)


@pytest.mark.parametrize("scope", ["container", "pod"])
@pytest.mark.parametrize(
    ("from_status", "allocated", "given"),
    [(True, 2, "2-3"), (True, "1500m", ""), (False, 2, "8-15"), (False, "1500m", "8-15")],
)
def test_the_count_comes_from_the_status_or_else_the_spec(scope, from_status, allocated, given):
    statuses = [{"name": "app", "allocatedResources": {"cpu": allocated}}]
    resizing = guaranteed("resizing", 8, status={"containerStatuses": statuses})
    settings = static(
        count_from_status=from_status, topology_policy="single-numa-node", topology_scope=scope
    )
    assert cpus(CPUManager(TWO_NODES, settings).admit(resizing)) == {"app": given}


def test_the_policy_none_gives_and_reserves_nothing():
    manager = CPUManager(ONE_NODE, Settings())
    placement = manager.admit(guaranteed("db", 2)).placements["app"]
    assert (placement.cpus, placement.reason.code) == (None, "policy-none")
    assert manager.reserved == manager.allocatable == manager.state.shared == CPUSet()


def test_a_pod_admitted_again_keeps_its_cpus():
    manager = CPUManager(ONE_NODE, static())
    manager.admit(guaranteed("db", 2))
    placement = manager.admit(guaranteed("db", 2)).placements["app"]
    assert (placement.reason.code, str(placement)) == ("kept", "CPUs 2-3: it already held them")
    assert manager.available == CPUSet("1,4-7")


@pytest.mark.parametrize("metadata", [{}, {"generateName": "db-"}], ids=["no name", "a prefix"])
def test_a_second_anonymous_pod_is_not_given_the_cpus_of_the_first(metadata):
    manager, source = CPUManager(ONE_NODE, static()), guaranteed("db", 2) | {"metadata": metadata}
    assert cpus(manager.admit(source)) == {"app": "2-3"}
    assert refusal(manager.admit, source).code == "duplicate"
    assert manager.state.assigned == CPUSet("2-3")


@pytest.mark.parametrize("metadata", [{"name": "db"}, {"generateName": "db-", "uid": "1"}], ids=str)
def test_a_name_or_a_uid_is_enough_to_know_a_pod_again(metadata):
    manager, source = CPUManager(ONE_NODE, static()), guaranteed("db", 2) | {"metadata": metadata}
    assert cpus(manager.admit(source)) == cpus(manager.admit(source)) == {"app": "2-3"}


def test_admission_is_all_or_nothing():
    manager = CPUManager(ONE_NODE, static())
    idle = manager.state
    admission = manager.admit(pod(containers=[whole("a", 4), whole("b", 4)]))
    assert (bool(admission), admission.placements, manager.state) == (False, {}, idle)
    assert str(admission) == (
        "default/web is rejected with UnexpectedAdmissionError: "
        "container b wants 4 exclusive CPUs, with 3 free"
    )


def test_an_admission_as_json():
    manager = CPUManager(TWO_NODES, static(topology_policy="restricted"))
    document = json.loads(json.dumps(manager.admit(guaranteed("db", 8)).to_dict()))
    app = document["containers"]["app"]
    assert (document["name"], document["admitted"], document["rejection"]) == ("db", True, None)
    assert (app["cpus"], app["alignment"]["nodes"]) == ("8-15", "1")
    assert app["reason"]["message"].endswith("request of 8; aligned to NUMA node 1")


def test_on_a_hybrid_processor_no_cpu_is_handed_out_twice():
    """The kubelet gives the first pod CPU 2, and then the second 2-3."""
    manager = CPUManager(HYBRID, static("0-1"))
    assert cpus(manager.admit(guaranteed("a", 9))) == {"app": "2,12-19"}
    assert cpus(manager.admit(guaranteed("b", 2))) == {"app": "3-4"}


def test_distributing_whole_cores_over_nodes_with_odd_counts_ends():
    """The kubelet deals for ever, to nodes that have the CPUs but not as whole cores."""
    topology = synthetic_topology(sockets=2, cores_per_socket=16, numa_nodes_per_socket=2)
    settings = static("0,8,16,24", full_cores_only=True, distribute_over_numa=True)
    given = CPUManager(topology, settings).admit(guaranteed("a", 54)).placements["app"].cpus
    assert [len(given & node) for node in topology.numa_nodes.values()] == [14, 14, 14, 12]


@pytest.mark.parametrize("policy", ["best-effort", "restricted", "single-numa-node"])
def test_a_node_id_above_63_can_be_aligned_to(policy):
    topology = machine("0 1 2 3", nodes={0: "0-1", 255: "2-3"})
    admission = CPUManager(topology, static(topology_policy=policy)).admit(guaranteed("db", 2))
    assert cpus(admission) == {"app": "2-3"}
    assert admission.placements["app"].alignment.hint == Hint("255")


@pytest.mark.parametrize(
    ("keep", "refused_with", "held"),
    [
        pytest.param(False, "SMTAlignmentError", "", id="the kubelet throws it out"),
        pytest.param(True, None, "2-5", id="keep_running_pods does not"),
    ],
)
def test_a_restart_with_fewer_whole_cores_free_than_a_pod_holds(keep, refused_with, held):
    settings = static(full_cores_only=True, keep_running_pods=keep)
    saved = CPUManager(ONE_NODE, settings).admit(guaranteed("db", 4)).state
    manager = CPUManager(ONE_NODE, settings, state=saved)
    rejection = manager.admit(guaranteed("db", 4)).rejection
    assert (rejection and rejection.status_reason) == refused_with
    assert manager.state.assigned == CPUSet(held)
    assert manager.admit(guaranteed("new", 1)).rejection.reason.code == "part-of-a-core"


def test_a_restart_with_every_cpu_assigned_needs_keep_running_pods():
    settings = static(strict_reservation=True)
    full = CPUManager(ONE_NODE, settings).admit(guaranteed("db", 7)).state
    with pytest.raises(CheckpointError) as caught:
        CPUManager(ONE_NODE, settings, state=full)
    assert caught.value.code == "state-default-empty"
    lenient = static(strict_reservation=True, keep_running_pods=True)
    assert CPUManager(ONE_NODE, lenient, state=full).state == full


@pytest.mark.parametrize(
    ("offered", "allocatable", "given"),
    [
        pytest.param(HYBRID.performance_cpus, "2-11", "2-5", id="performance cores"),
        pytest.param(HYBRID.efficiency_cpus, "12-19", "12-15", id="efficiency cores"),
        pytest.param("0-3,18-40", "2-3,18-19", "2-3,18-19", id="never reserved or offline ones"),
    ],
)
def test_allocate_from(offered, allocatable, given):
    manager = CPUManager(HYBRID, static("0-1", allocate_from=offered))
    assert manager.allocatable == CPUSet(allocatable)
    assert not manager.admit(guaranteed("large", len(manager.allocatable) + 1))
    assert cpus(manager.admit(guaranteed("db", 4))) == {"app": given}
    assert manager.state.shared == HYBRID.cpus - given


def test_with_full_cores_only_half_a_core_to_allocate_from_is_left_out():
    manager = CPUManager(ONE_NODE, static(allocate_from="3-6", full_cores_only=True))
    assert manager.allocatable == CPUSet("4-5")
    assert manager.admit(guaranteed("large", 4)).rejection.status_reason == "SMTAlignmentError"
    assert cpus(manager.admit(guaranteed("db", 2))) == {"app": "4-5"}


@pytest.mark.parametrize(("offered", "count"), [("2-11", 2), ("12-19", 1)], ids=["P", "E"])
def test_a_full_core_is_as_large_as_those_to_allocate_from(offered, count):
    manager = CPUManager(HYBRID, static("0-1", allocate_from=offered, full_cores_only=True))
    given = manager.admit(guaranteed("db", count)).placements["app"].cpus
    assert given == HYBRID.cores[min(CPUSet(offered))]


@pytest.mark.parametrize(("limit", "exact"), [(0, False), (10**6, True)])
def test_a_placement_says_whether_distributing_it_reached_the_search_limit(limit, exact):
    topology = synthetic_topology(sockets=2, cores_per_socket=8, numa_nodes_per_socket=4)
    manager = CPUManager(topology, static("0-1,4", distribute_over_numa=True, search_limit=limit))
    placement = manager.admit(guaranteed("db", 11)).placements["app"]
    assert (len(placement.cpus), placement.exact, placement.to_dict()["exact"]) == (
        11,
        exact,
        exact,
    )
    assert ("within the search limit" not in str(placement)) == exact


def test_hints_count_only_the_cpus_to_allocate_from():
    settings = static(allocate_from="6-15", topology_policy="single-numa-node")
    assert cpus(CPUManager(TWO_NODES, settings).admit(guaranteed("db", 4))) == {"app": "8-11"}


TWO_CONTAINERS = pod(containers=[whole("train", 2), whole("feed", 2)])


@pytest.mark.parametrize(
    ("options", "asked", "given"),
    [
        pytest.param(
            {"topology_policy": "restricted"},
            [("train", {}), ("feed", {"train": Hint("1")})],
            {"train": "8-9", "feed": "2-3"},
            id="container scope asks for each, and tells of the earlier ones",
        ),
        pytest.param(
            {"topology_policy": "restricted", "topology_scope": "pod"},
            [(None, {})],
            {"train": "8-9", "feed": "10-11"},
            id="pod scope asks once",
        ),
        pytest.param({}, [], {"train": "2-3", "feed": "4-5"}, id="the policy none never asks"),
    ],
)
def test_cpus_follow_a_providers_hints(options, asked, given):
    calls = []

    def gpu_on_node_1(pod, container, placed):
        assert pod.name == "web"
        calls.append((container and container.name, dict(placed)))
        return None if placed else {"gpu": iter([Hint("1")])}

    manager = CPUManager(TWO_NODES, static(**options), providers=[gpu_on_node_1])
    assert (cpus(manager.admit(TWO_CONTAINERS)), calls) == (given, asked)


@pytest.mark.parametrize("scope", ["container", "pod"])
@pytest.mark.parametrize("source", [TWO_CONTAINERS, pod()], ids=["exclusive", "shared"])
@pytest.mark.parametrize(
    ("policy", "refused_with"),
    [
        ("best-effort", None),
        ("restricted", "TopologyAffinityError"),
        ("single-numa-node", "TopologyAffinityError"),
    ],
)
def test_providers_that_disagree(scope, source, policy, refused_with):
    providers = [lambda *_: {"gpu": [Hint("0")]}, lambda *_: {"nic": [Hint("1")]}]
    settings = static(topology_policy=policy, topology_scope=scope)
    rejection = CPUManager(TWO_NODES, settings, providers=providers).admit(source).rejection
    assert (rejection and rejection.status_reason) == refused_with


def test_a_provider_that_fails_midway_changes_nothing_and_blocks_nobody():
    def provider(pod, container, placed):
        if container.name == "feed":
            raise TimeoutError

    manager = CPUManager(TWO_NODES, static(topology_policy="restricted"), providers=[provider])
    with pytest.raises(TimeoutError):
        manager.admit(TWO_CONTAINERS)
    assert manager.state.assignments == {}
    assert cpus(manager.admit(guaranteed("db", 2))) == {"app": "2-3"}


@pytest.mark.parametrize("method", ["admit", "remove"])
@pytest.mark.parametrize("caller", ["provider", "store"])
def test_changing_the_manager_from_inside_a_change_is_an_error_and_not_a_hang(caller, method):
    meddlers = set()

    def meddle(who):
        if who in meddlers:
            getattr(manager, method)(guaranteed("other", 2))

    manager = CPUManager(
        TWO_NODES,
        static(topology_policy="restricted"),
        providers=[lambda *_: meddle("provider")],
        store=SimpleNamespace(load=lambda: None, save=lambda state, replacing: meddle("store")),
    )
    meddlers.add(caller)
    with pytest.raises(NodekitError) as caught:
        manager.admit(guaranteed("db", 2))
    assert (caught.value.code, manager.state.assignments) == ("re-entered", {})
    meddlers.clear()
    assert cpus(manager.admit(guaranteed("db", 2))) == {"app": "2-3"}


def test_remove_refuses_a_name_where_a_uid_belongs():
    assert "not its name" in str(refusal(CPUManager(ONE_NODE, static()).remove, "default/db"))


@pytest.mark.parametrize(
    ("who", "name", "released"),
    [
        pytest.param("uid-web", None, "2-5", id="a pod by its UID"),
        pytest.param(pod(containers=[container("any")]), None, "2-5", id="a pod as an object"),
        pytest.param("uid-web", "setup", "4-5", id="an init container, less what was reused"),
        pytest.param("uid-web", "app", "", id="an app whose init container still holds them"),
        pytest.param("uid-web", "other", "", id="an unknown container"),
        pytest.param("uid-other", None, "", id="an unknown pod"),
    ],
)
def test_remove_returns_what_became_shared(who, name, released):
    manager = CPUManager(ONE_NODE, static())
    manager.admit(guaranteed("web", 2, initContainers=[whole("setup", 4)]))
    assert manager.remove(who, name) == CPUSet(released)


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        (static("99"), "reserved-cpus-not-online"),
        (static("", reserved_count=17), "cannot-reserve"),
        (static(topology_policy="restricted", max_numa_nodes=1), "too-many-numa-nodes"),
    ],
)
def test_settings_that_do_not_suit_the_machine(settings, code):
    assert refusal(CPUManager, TWO_NODES, settings).code == code


@pytest.fixture
def eager_thread_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("eager_thread_switches")
def test_threads_that_admit_and_remove_at_once_never_share_or_lose_a_cpu():
    topology = synthetic_topology(sockets=2, cores_per_socket=16)
    manager, start = CPUManager(topology, static()), threading.Barrier(8)

    def work(thread):
        start.wait()
        kept = []
        for n in range(10):
            manager.admit(guaranteed(f"brief-{thread}", 1))
            manager.remove(f"uid-brief-{thread}")
            kept.append(manager.admit(guaranteed(f"{thread}-{n}", 1)))
        return kept

    with ThreadPoolExecutor(8) as pool:
        admitted = [each for kept in pool.map(work, range(8)) for each in kept if each]
    told = {each.pod.uid: {"app": each.placements["app"].cpus} for each in admitted}
    assert manager.state.assignments == told
    assert len(manager.state.assigned) == len(told) >= 63 - 8
    assert manager.state.shared == topology.cpus - manager.state.assigned
