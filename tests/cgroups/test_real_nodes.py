"""What is read from each recording's files, against what its kubelet said."""

import pytest

from nodekit import Summary, config, qos
from nodekit.cgroups import CgroupTree, identify_process, read_summary
from tests.builders import Mi
from tests.recordings import RECORDINGS

pytestmark = pytest.mark.parametrize("recording", RECORDINGS, ids=str)

# The files were copied after the kubelet answered, by a Python process that compressed them on
# emulated CPUs. The pods slept throughout, so their figures have to match exactly. The node's
# can only have grown, by what that process and the daemons took. No recording says how long the
# gap was, but the samples within one summary are up to 16 s apart, so allow about twice that.
GAP_SECONDS = 30
RECORDER_BYTES = 48 * Mi
RECORDER_THREADS = 16


@pytest.fixture
def summaries(host_of, recording):
    ours = read_summary(host_of(recording), pods=recording.read("pods.json"))
    return ours, Summary.from_object(recording.read("summary.json"))


def below_the_node(summary):
    (kubepods,) = (each for each in summary.node.system_containers if each.name == "pods")
    found = {("kubepods",): kubepods}
    for pod in summary.pods:
        found[pod.namespace, pod.name, pod.uid] = pod
        found |= {(pod.name, each.name): each for each in pod.containers}
    return found


def test_the_kubelet_left_nothing_to_do_and_no_orphans(host_of, recording):
    tree, pods = CgroupTree(host_of(recording)), recording.read("pods.json")
    settings = config.load(recording.path / "configz.json").qos
    pinned = recording.read("cpu_manager_state").get("entries", {})
    assert (
        str(qos.plan_cgroups(pods, tree, settings=settings, exclusive_pods=pinned))
        == "nothing to do"
    )
    assert qos.find_orphans(pods, tree, settings=settings) == []


def test_without_its_pods_every_pod_cgroup_is_an_orphan(host_of, recording):
    tree = CgroupTree(host_of(recording))
    real = {pod["cgroup"] for pod in recording.expected["pods"]} - {None}
    assert {tree.path(name) for name in qos.find_orphans([], tree)} == real


def test_pods_and_containers_use_exactly_what_the_kubelet_said(summaries):
    def figures(usage):
        memory = usage.memory
        sizes = memory.usage_bytes, memory.working_set_bytes, memory.rss_bytes
        swap = usage.swap and usage.swap.usage_bytes
        processes = getattr(usage, "process_count", None)
        return *sizes, memory.available_bytes, swap, usage.cpu.usage_ns, processes

    ours, real = ({key: figures(u) for key, u in below_the_node(s).items()} for s in summaries)
    assert ours == real
    assert len(real) >= 3


def test_page_faults_are_the_kubelets_but_include_descendants_on_v1(summaries, recording):
    ours, real = map(below_the_node, summaries)
    for key, usage in ours.items():
        faults, reported = usage.memory.page_faults, real[key].memory.page_faults
        if recording.expected["machine"]["cgroupVersion"] == 1 and len(key) != 2:
            # There the kubelet counts a cgroup's own processes, and a pod's cgroup has none.
            children = getattr(usage, "containers", ())
            assert faults > sum(each.memory.page_faults for each in children) >= reported == 0
        else:
            assert faults == reported


def test_the_node_differs_only_by_what_the_recorder_used(summaries, host_of, recording):
    ours, real = (summary.node for summary in summaries)
    for field in ("usage_bytes", "working_set_bytes", "rss_bytes"):
        assert 0 <= getattr(ours.memory, field) - getattr(real.memory, field) <= RECORDER_BYTES
    capacities = {n.memory.available_bytes + n.memory.working_set_bytes for n in (ours, real)}
    assert capacities == {recording.expected["machine"]["memoryBytes"]}
    cpus = qos.read_machine(host_of(recording)).num_cpus
    assert 0 < ours.cpu.usage_ns - real.cpu.usage_ns <= cpus * GAP_SECONDS * 10**9
    assert ours.pids.max_pids == real.pids.max_pids
    assert abs(ours.pids.used_pids - real.pids.used_pids) <= RECORDER_THREADS
    assert ours.swap.usage_bytes == real.swap.usage_bytes


def test_both_summaries_round_trip(summaries):
    for summary in summaries:
        assert Summary.from_object(summary.to_dict()) == summary


def test_each_containers_process_is_identified(host_of, recording):
    real = {
        each["pid"]: (pod["uid"], pod["qosClass"], each["id"])
        for pod in recording.expected["pods"]
        for each in pod["containers"]
        if each["pid"]
    }
    found = {pid: identify_process(pid, host=host_of(recording)) for pid in real}
    assert {pid: (i.pod_uid, i.qos_class, i.container_id) for pid, i in found.items()} == real != {}
