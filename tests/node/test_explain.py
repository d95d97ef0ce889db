import contextlib
import json

import pytest

from nodekit import ParseError, Pod, Summary
from nodekit.config import KubeletConfig
from nodekit.cpumanager import synthetic_topology
from nodekit.node import Node, explain
from nodekit.testing import pod, pod_stats, sidecar, summary
from nodekit.testing._pods import resources
from tests.builders import refusal
from tests.sysfs import small_host, write_files

TOPOLOGY = synthetic_topology(cores_per_socket=2)
NODE = Node.synthetic(TOPOLOGY, memory_bytes="8Gi")
SYSTEMD = {"cgroupDriver": "systemd"}
LINEAR_CGROUPFS_HOST = {
    "sys/fs/cgroup/cgroup.controllers": "cpu",
    "sys/fs/cgroup/kubepods/pod1/cpu.weight": 39,
    "sys/fs/cgroup/kubepods/pod1/app/cpu.weight": 39,
}


@pytest.mark.parametrize(
    ("files", "options", "assumed"),
    [
        pytest.param({}, {}, "2:default cgroupfs:default quadratic:default", id="the defaults"),
        pytest.param(
            {},
            {"config": SYSTEMD},
            "2:default systemd:config quadratic:default",
            id="the configuration beats the defaults",
        ),
        pytest.param(
            LINEAR_CGROUPFS_HOST,
            {"config": SYSTEMD},
            "2:host cgroupfs:host linear:host",
            id="the host beats the configuration",
        ),
        pytest.param(
            LINEAR_CGROUPFS_HOST,
            {"cgroup_version": 1, "driver": "systemd", "weight_formula": "quadratic"},
            "1:given systemd:given quadratic:given",
            id="options beat the host",
        ),
    ],
)
def test_assumptions(tmp_path, files, options, assumed):
    node = Node.from_host(write_files(tmp_path, small_host() | files), **options)
    *facts, config, version = node.assumptions.values()
    assert (version.value, version.source) == ("1.34", "default")
    assert config.source == ("given" if "config" in options else "default")
    assert " ".join(f"{fact.value}:{fact.source}" for fact in facts) == assumed
    in_force = [node.machine.cgroup_version, node.driver, node.weight_formula]
    assert in_force == [fact.value for fact in facts]


def test_a_container_gets_the_runtimes_weight_and_none_of_systemds_rounding():
    node = Node.synthetic(TOPOLOGY, memory_bytes="8Gi", config=SYSTEMD)
    (outcome,) = explain([pod(limits="cpu=1001m memory=100M")], node).pods
    memory = {"memory.max": "99999744"}
    assert outcome.cgroup.files == {"cpu.weight": "40", "cpu.max": "101000 100000", **memory}
    assert outcome.containers[0].files == {
        "cpu.weight": "101",
        "cpu.max": "100100 100000",
        "memory.swap.max": "0",
        "memory.oom.group": "1",
        **memory,
    }


def test_a_finished_pod_is_listed_but_holds_nothing_and_is_not_ranked():
    done = pod("done", requests="cpu=2", status={"phase": "Succeeded"})
    result = explain([done, pod()], NODE, summary=summary(web=1, done=2))
    assert (result.pods[0].cgroup, result.pods[0].containers[0].files) == (None, {})
    assert result.levels == explain([], NODE).levels
    assert [candidate.pod.name for candidate in result.ranking] == ["web"]


@pytest.mark.parametrize(
    ("pods", "stats", "notes"),
    [
        ([pod("a", nodeName="n1"), pod("b")], None, {}),
        ([pod(metadata={"uid": None})], None, {"derived-uids": 1}),
        ([pod("a", nodeName="n1"), pod("b", nodeName="n2")], None, {"several-nodes": 2}),
        ([pod("a"), pod("b")], summary(a=1), {"missing-stats": 1}),
    ],
)
def test_notes(pods, stats, notes):
    result = explain(pods, NODE, summary=stats)
    assert {note.code: note.facts["count"] for note in result.notes} == notes


def test_a_pod_given_twice_is_refused():
    assert "'default/web' is given twice" in str(refusal(explain, [pod(), pod()], NODE))


def test_two_pods_with_one_uid_are_refused():
    error = refusal(explain, [pod("a"), pod("b", metadata={"uid": "uid-a"})], NODE)
    assert "'default/b' has the UID of 'default/a'" in str(error)


def test_a_mirror_pod_has_the_cgroup_and_the_stats_of_its_static_pod():
    annotations = {f"kubernetes.io/config.{key}": "5eed" for key in ("mirror", "hash")}
    stats = summary(pod_stats("", working_set_bytes=7, podRef={"name": "web", "uid": "5eed"}))
    result = explain([pod(metadata={"annotations": annotations})], NODE, summary=stats)
    assert result.pods[0].cgroup.path == "/kubepods/besteffort/pod5eed"
    assert result.ranking[0].measured.usage == 7


def test_a_uid_cannot_lead_out_of_kubepods():
    error = refusal(explain, [pod(metadata={"uid": "/../../system"})], NODE)
    assert (error.code, error.where) == ("bad-component", ("pod default/web", "metadata.uid"))


INPUT = {
    "pod": pod(
        requests="memory=1Mi",
        limits="cpu=1 memory=1Gi hugepages-2Mi=2Mi",
        metadata={"namespace": "default", "labels": {"a": "b"}},
        status={"phase": "Running", "qosClass": "Burstable"},
        initContainers=[sidecar(limits="cpu=1")],
        resources=resources(limits="memory=2Gi"),
        overhead={"cpu": "1m"},
        priority=1,
        volumes=[{"name": "tmp", "emptyDir": {"sizeLimit": "1Gi"}}],
    ),
    "stats": summary(pod_stats("web")) | {"node": {"fs": {"time": "2025-01-31T12:00:00Z"}}},
    "config": {
        "featureGates": {"MemoryQoS": True, "QOSReserved": True},
        "cgroupDriver": "systemd",
        "cgroupRoot": "/",
        "cpuCFSQuotaPeriod": "100ms",
        "podPidsLimit": 1,
        "memoryThrottlingFactor": 0.5,
        "memorySwap": {"swapBehavior": "LimitedSwap"},
        "qosReserved": {"memory": "5%"},
        "kubeReserved": {"memory": "1Mi"},
        "reservedSystemCPUs": "0",
        "enforceNodeAllocatable": ["pods"],
        "evictionHard": {"memory.available": "5%"},
        "evictionSoftGracePeriod": {"memory.available": "1s"},
        "evictionMinimumReclaim": {"memory.available": "5%"},
    },
}


def with_one_field_replaced(value, junk):
    yield junk
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for replacement in with_one_field_replaced(value[key], junk):
                changed = value.copy()
                changed[key] = replacement
                yield changed


@pytest.mark.parametrize(
    "junk", [None, True, 0, -1, 1e308, float("nan"), 10**400, "", "{x}", [[]], {1: {}}], ids=type
)
def test_junk_in_any_one_field_gets_an_answer_or_a_parse_error(junk):
    def answer(pod, stats, config):
        node = Node.synthetic(TOPOLOGY, memory_bytes="8Gi", config=config)
        return json.dumps(explain([pod], node, summary=stats).to_dict(), allow_nan=False)

    sound = {
        "pod": Pod.from_object(INPUT["pod"]),
        "stats": Summary.from_object(INPUT["stats"]),
        "config": KubeletConfig.from_object(INPUT["config"]),
    }
    assert json.loads(answer(**sound))["pods"][0]["qos_class"] == "Burstable"
    for part, document in INPUT.items():
        for changed in with_one_field_replaced(document, junk):
            with contextlib.suppress(ParseError):
                answer(**sound | {part: changed})
