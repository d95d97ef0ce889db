"""Which pods `explain` admits, in the kubelet's words."""

import pytest

from nodekit import CPUSet
from nodekit.cpumanager import State, synthetic_topology
from nodekit.node import Node, explain
from nodekit.testing import pod, summary
from tests.builders import Gi, guaranteed

TOPOLOGY = synthetic_topology(sockets=2, cores_per_socket=2, adjacent_threads=True)
STATIC = {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}
FULL_CORES = {"cpuManagerPolicyOptions": {"full-pcpus-only": "true"}}
CRITICAL = 2_000_000_000
SHORT_OF = "Node didn't have enough resource: "


def on_node(pods, config=None, **options):
    """Explain on a node with 8 CPUs, of which 7 are allocatable, and 8Gi."""
    config = STATIC | {"evictionHard": {}} | (config or {})
    return explain(pods, Node.synthetic(TOPOLOGY, memory_bytes="8Gi", config=config), **options)


def refusals(result):
    return [outcome.rejection and outcome.rejection.status_reason for outcome in result.pods]


def exclusive(result):
    return [str(outcome.containers[-1].exclusive_cpus or "") for outcome in result.pods]


@pytest.mark.parametrize(
    ("pods", "config", "reason", "message"),
    [
        (
            [pod("a", requests="cpu=6500m"), pod(requests="cpu=501m")],
            {},
            "OutOfcpu",
            f"{SHORT_OF}cpu, requested: 501, used: 6500, capacity: 7000",
        ),
        (
            [pod("a", requests="memory=8Gi"), pod(overhead={"memory": "1"})],
            {},
            "OutOfmemory",
            f"{SHORT_OF}memory, requested: 1, used: {8 * Gi}, capacity: {8 * Gi}",
        ),
        (
            [pod("a"), pod()],
            {"maxPods": 1},
            "OutOfpods",
            f"{SHORT_OF}pods, requested: 1, used: 1, capacity: 1",
        ),
        (
            [pod(limits="memory=1Mi hugepages-2Mi=2Mi")],
            {},
            "OutOfhugepages-2Mi",
            f"{SHORT_OF}hugepages-2Mi, requested: 2097152, used: 0, capacity: 0",
        ),
        (
            [guaranteed("a", 3)],
            FULL_CORES,
            "SMTAlignmentError",
            "SMT Alignment Error: requested 3 cpus not multiple cpus per core = 2",
        ),
        (
            [guaranteed("a", 4), guaranteed("b", 4)],
            FULL_CORES,
            "SMTAlignmentError",
            "SMT Alignment Error: not enough free physical CPUs: available physical CPUs = 2, "
            "requested CPUs = 4, CPUs per core = 2",
        ),
        (
            [guaranteed("a", 5)],
            {"topologyManagerPolicy": "single-numa-node"},
            "TopologyAffinityError",
            "Resources cannot be allocated with Topology locality",
        ),
        (
            [guaranteed("a", 4), guaranteed("b", 4)],
            {},
            "UnexpectedAdmissionError",
            "Allocate failed due to not enough cpus available to satisfy request: "
            "requested=4, available=3, which is unexpected",
        ),
    ],
)
def test_each_rejection(pods, config, reason, message):
    result = on_node(pods, config)
    assert refusals(result) == [None] * (len(pods) - 1) + [reason]
    last = result.to_dict()["pods"][-1]
    assert (last["admitted"], last["reason"], last["message"]) == (False, reason, message)
    assert (last["cgroup"], last["containers"][0]["files"]) == (None, {})


def test_storage_is_checked_once_the_stats_give_the_disks_size():
    pods = [pod(requests="ephemeral-storage=2Gi", limits="example.com/gpu=1")]
    unknown = on_node(pods)
    known = on_node(pods, summary=summary() | {"node": {"fs": {"capacityBytes": Gi}}})
    assert (refusals(unknown), refusals(known)) == ([None], ["OutOfephemeral-storage"])
    assert [(n.code, n.facts["resources"]) for n in (unknown.notes[-1], known.notes[-1])] == [
        ("unchecked-resources", ["ephemeral-storage", "example.com/gpu"]),
        ("unchecked-resources", ["example.com/gpu"]),
    ]


@pytest.mark.parametrize(
    ("cpu", "config", "conditions", "reason"),
    [
        pytest.param("9", {"maxPods": 1}, ["DiskPressure"], "Evicted", id="first pressure"),
        pytest.param("9", {"maxPods": 1}, [], "UnexpectedAdmissionError", id="then allocation"),
        pytest.param("8500m", {"maxPods": 1}, [], "OutOfpods", id="then the count of pods"),
        pytest.param("8500m", {}, [], "OutOfcpu", id="then cpu"),
        pytest.param("1", {}, [], "OutOfmemory", id="then memory"),
    ],
)
def test_the_first_refusal_gives_the_reason(cpu, config, conditions, reason):
    pods = [pod("agent", priority=CRITICAL), pod(limits=f"cpu={cpu} memory=9Gi")]
    assert refusals(on_node(pods, config, conditions=conditions)) == [None, reason]


def test_a_rejected_pod_gives_back_its_cpus_and_counts_for_nothing():
    fits = guaranteed("db", 7)
    result = on_node([pod(limits="cpu=4 memory=9Gi"), fits], summary=summary(web=2, db=1))
    assert (refusals(result), exclusive(result)) == (["OutOfmemory", None], ["", "1-7"])
    assert result.cpu_state == on_node([fits]).cpu_state
    assert [candidate.pod.name for candidate in result.ranking] == ["db"]


def test_shared_containers_get_what_is_left_in_the_end_and_pinned_ones_no_quota():
    result = on_node([pod(limits="cpu=1"), guaranteed("db", 2)])
    files = [outcome.containers[0].files for outcome in result.pods]
    assert [(each["cpuset.cpus"], each["cpu.max"]) for each in files] == [
        ("0-1,4-7", "100000 100000"),
        ("2-3", "max 100000"),
    ]


def burstable(name, memory, **spec):
    return pod(name, requests=f"memory={memory}", **spec)


@pytest.mark.parametrize(
    ("running", "wanted", "victims"),
    [
        pytest.param([burstable("a", "4Gi")], "4Gi", [], id="nobody, if it fits"),
        pytest.param(
            [pod("idle"), pod("g", limits="cpu=1 memory=2Gi"), burstable("b", "6Gi")],
            "2Gi",
            ["b"],
            id="Burstable before Guaranteed, and never one that frees nothing",
        ),
        pytest.param(
            [burstable("a", "1Gi"), burstable("b", "4Gi"), burstable("c", "3Gi")],
            "2Gi",
            ["c"],
            id="the smallest that is enough",
        ),
        pytest.param(
            [pod("g", limits="cpu=1 memory=5Gi"), burstable("a", "1Gi"), burstable("b", "2Gi")],
            "6Gi",
            ["a", "g"],
            id="Guaranteed only for what the others cannot free",
        ),
        pytest.param(
            [burstable("a", "8Gi", priority=CRITICAL)], "1Gi", ["a"], id="a less critical pod"
        ),
    ],
)
def test_whom_a_critical_pod_preempts(running, wanted, victims):
    result = on_node([*running, burstable("agent", wanted, priority=CRITICAL + 1)])
    *others, agent = result.to_dict()["pods"]
    assert agent["admitted"]
    assert sorted(agent["preempts"]) == [f"default/{name}" for name in victims]
    gone = {each["name"]: each["preempted_by"] for each in others if not each["cgroup"]}
    assert gone == dict.fromkeys(victims, "default/agent")


def test_a_victims_cpus_and_memory_go_to_later_pods():
    agent = burstable("agent", "2Gi", priority=CRITICAL)
    result = on_node([pod("a", limits="cpu=7 memory=7Gi"), agent, pod(limits="cpu=7 memory=6Gi")])
    assert (refusals(result), exclusive(result)) == ([None] * 3, ["", "", "1-7"])


def test_a_critical_pod_that_cannot_free_enough_preempts_nobody():
    peer, agent = (burstable(name, "5Gi", priority=CRITICAL) for name in ("peer", "agent"))
    result = on_node([peer, burstable("a", "1Gi"), agent])
    assert refusals(result) == [None, None, "UnexpectedAdmissionError"]
    assert result.pods[-1].rejection.message.endswith(f"[(res: memory, q: {2 * Gi}), ]")
    assert [outcome.preempted_by for outcome in result.pods] == [None] * 3


def test_a_critical_pod_does_not_preempt_for_exclusive_cpus():
    result = on_node([guaranteed("a", 7), guaranteed("agent", 1, priority=CRITICAL)])
    assert (refusals(result), exclusive(result)) == (
        [None, "UnexpectedAdmissionError"],
        ["1-7", ""],
    )


SAVED = State(shared="0-3", assignments={"uid-db": {"app": "4-7"}})


@pytest.mark.parametrize(
    ("pods", "refused", "cpus", "unlisted"),
    [
        pytest.param([guaranteed("new", 3)], [None], ["1-3"], True, id="beside a stranger"),
        pytest.param(
            [pod(requests="cpu=3001m")], ["OutOfcpu"], [""], True, id="whose CPUs count as used"
        ),
        pytest.param(
            [guaranteed("new", 3), guaranteed("db", 4)],
            [None, None],
            ["1-3", "4-7"],
            False,
            id="a listed pod keeps its CPUs and counts once",
        ),
        pytest.param(
            [guaranteed("new", 7), guaranteed("db", 4, status={"phase": "Succeeded"})],
            [None, None],
            ["1-7", ""],
            False,
            id="a finished pod's CPUs are free from the start",
        ),
    ],
)
def test_starting_from_a_checkpoint(pods, refused, cpus, unlisted):
    result = on_node(pods, cpu_state=SAVED)
    assert (refusals(result), exclusive(result)) == (refused, cpus)
    assert ("unlisted-pods" in [note.code for note in result.notes]) == unlisted


def test_a_pod_that_a_kubelet_once_refused_is_judged_again():
    status = {"phase": "Failed", "message": "Pod was rejected: out of cpu"}
    result = on_node([guaranteed("db", 2, status=status)], summary=summary(db=1))
    assert (result.pods[0].finished, result.cpu_state.assigned) == (False, CPUSet("2-3"))
    assert [candidate.pod.name for candidate in result.ranking] == ["db"]


RUNNING = {"phase": "Running"}


@pytest.mark.parametrize(
    ("held", "config", "options"),
    [
        pytest.param("2-7", FULL_CORES, {}, id="fewer whole cores are free than it holds"),
        pytest.param("2-4", FULL_CORES, {}, id="it holds part of a core"),
        pytest.param("2-7", {"topologyManagerPolicy": "single-numa-node"}, {}, id="it spans nodes"),
        pytest.param("2-7", {}, {"conditions": ["DiskPressure"]}, id="the node is under pressure"),
    ],
)
def test_a_resident_is_not_judged_again_although(held, config, options):
    state = State(shared=TOPOLOGY.cpus - held, assignments={"uid-db": {"app": held}})
    result = on_node([guaranteed("db", len(CPUSet(held)))], config, cpu_state=state, **options)
    assert (refusals(result), exclusive(result), result.cpu_state) == ([None], [held], state)


@pytest.mark.parametrize(
    ("state", "refused"),
    [
        pytest.param(State(shared="0-7"), ["OutOfcpu", None], id="with a checkpoint it stays"),
        pytest.param(None, [None, "OutOfcpu"], id="without one the node starts empty"),
    ],
)
def test_a_running_pod_that_is_listed_after_a_newcomer(state, refused):
    pods = [pod("new", requests="cpu=4"), pod("old", requests="cpu=4", status=RUNNING)]
    assert refusals(on_node(pods, cpu_state=state)) == refused
