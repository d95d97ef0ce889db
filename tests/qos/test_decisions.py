"""The reasons and the plain-settings API. The generated cases cover the numbers."""

import json

import pytest

from nodekit import Threshold, qos
from nodekit.cgroups import CgroupValues
from nodekit.testing import container, pod, sidecar
from tests.builders import Gi, Mi, refusal

BOTH = "cpu=1 memory=1Gi"
MACHINE = qos.Machine(num_cpus=4, memory_bytes="8Gi")
GUARANTEED, BURSTABLE = pod("db", limits=BOTH), pod("web", requests="cpu=500m memory=2Gi")


@pytest.mark.parametrize(
    ("source", "options", "reasons"),
    [
        (GUARANTEED, {}, {}),
        (pod(), {}, {"best-effort": "no memory limit: it is BestEffort"}),
        (
            pod(limits=BOTH, initContainers=[container("setup", limits="memory=1Gi")]),
            {},
            {"unbounded-container": "no cpu limit: container setup has none"},
        ),
        (pod(limits=BOTH, initContainers=[sidecar(limits=BOTH), container("setup")]), {}, {}),
        (
            GUARANTEED,
            {"settings": qos.Settings(cpu_quota=False)},
            {"quota-off": "no cpu quota: cpuCFSQuota is off"},
        ),
        (
            GUARANTEED,
            {"exclusive_cpus": True},
            {"exclusive-cpus": "no cpu quota: a container has exclusive CPUs"},
        ),
    ],
)
def test_a_pod_cgroup_says_why_a_limit_is_absent(source, options, reasons):
    cgroup = qos.pod_cgroup(source, **options)
    assert {reason.code: str(reason) for reason in cgroup.reasons} == reasons


def test_a_pod_cgroup_as_json():
    settings = qos.Settings(cgroup_root="/nested/", cpu_period=0.05, pod_pids_limit=-1)
    assert json.loads(json.dumps(qos.pod_cgroup(GUARANTEED, settings=settings).to_dict())) == {
        "name": ["nested", "kubepods", "poduid-db"],
        "values": {
            "cpu_shares": 1024,
            "cpu_quota_us": 50_000,
            "cpu_period_us": 50_000,
            "memory_max": Gi,
        },
        "reasons": [],
    }


@pytest.mark.parametrize(
    ("source", "score", "code"),
    [
        (
            pod(priority=2_000_001_000, priorityClassName="system-node-critical"),
            -997,
            "node-critical",
        ),
        (
            pod(priority=2_000_000_000, priorityClassName="system-cluster-critical"),
            1000,
            "best-effort",
        ),
        (GUARANTEED, -997, "guaranteed"),
        (BURSTABLE, 750, "burstable"),
        (pod(requests="cpu=1"), 999, "burstable"),
        (pod(requests="memory=9Gi"), 3, "burstable"),
    ],
)
def test_an_oom_score_names_its_rule(source, score, code):
    result = qos.oom_score_adj(source, "app", memory_bytes="8Gi").to_dict()
    assert (result["value"], result["reason"]["code"]) == (score, code)


def test_a_sidecars_reason_shows_the_request_that_counted():
    source = pod(requests="memory=2Gi", initContainers=[sidecar(requests="memory=1Mi")])
    reason = qos.oom_score_adj(source, "proxy", memory_bytes=8 * Gi).reason
    assert reason.facts == {"request": 2 * Gi, "capacity": 8 * Gi}


def test_memory_high_is_rounded_to_the_machines_own_page_size():
    machine = qos.Machine(num_cpus=1, memory_bytes="8Gi", page_size=65536)
    source, settings = (
        pod(requests="memory=1Mi", limits="memory=2Mi"),
        qos.Settings(memory_qos=True),
    )
    assert qos.container_values(source, "app", machine, settings=settings).memory_high == 30 * 65536


def test_levels_say_how_much_is_kept_from_them():
    settings = qos.Settings(qos_reserved_percent=50, reserved={"cpu": 1, "memory": "1Gi"})
    levels = qos.level_cgroups(iter([GUARANTEED, BURSTABLE]), MACHINE, settings=settings)
    assert levels.kubepods.values == CgroupValues(cpu_shares=3072, memory_max=7 * Gi)
    assert levels.burstable.values == CgroupValues(cpu_shares=512, memory_max=6656 * Mi)
    assert levels.besteffort.values == CgroupValues(cpu_shares=2, memory_max=5632 * Mi)
    (reason,) = levels.to_dict()["besteffort"]["reasons"]
    assert (reason["code"], reason["facts"]) == ("qos-reserved", {"kept": 1536 * Mi, "percent": 50})


def test_allocatable_shows_its_working():
    machine = qos.Machine(num_cpus=4, memory_bytes="8Gi", hugepages={"2Mi": 512})
    thresholds = [
        Threshold("memory.available", "512Mi"),
        Threshold("memory.available", "4Gi", grace_period="1m"),
    ]
    settings = qos.Settings(reserved={"cpu": 0.5}, thresholds=thresholds, pods_per_core=10)
    assert qos.node_allocatable(machine, settings=settings).to_dict() == {
        "capacity": {"cpu": "4", "memory": "8Gi", "hugepages-2Mi": "1Gi", "pods": "40"},
        "reserved": {"cpu": "500m"},
        "eviction_margin": {"memory": "512Mi"},
        "allocatable": {"cpu": "3500m", "memory": "6656Mi", "hugepages-2Mi": "1Gi", "pods": "40"},
    }


def test_every_reservation_beyond_capacity_is_reported():
    settings = qos.Settings(reserved={"cpu": 5, "memory": "8Gi"})
    cpu, memory = refusal(qos.node_allocatable, MACHINE, settings=settings).problems
    assert "take 5 of cpu, but the machine has 4" in str(cpu)
    assert "take 8292Mi of memory, but the machine has 8Gi" in str(memory)


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda: qos.Machine(num_cpus=0, memory_bytes=1), "num_cpus: expected 1 or more; got 0"),
        (lambda: qos.Machine(num_cpus=1, memory_bytes=0), "memory_bytes: expected 1 or more"),
        (lambda: qos.Machine(num_cpus=1, memory_bytes=1, cgroup_version=3), "cgroup_version"),
        (lambda: qos.Settings(qos_reserved_percent=101), "from 0 to 100; got 101"),
        (lambda: qos.Settings(memory_throttling_factor=1.5), "from 0 to 1; got 1.5"),
        (lambda: qos.Settings(cgroup_root="/a/../b"), "got '..'"),
        (lambda: qos.oom_score_adj(pod(), "app", memory_bytes=0), "above 0"),
        (lambda: qos.container_values(pod(), "db", MACHINE), "(app); got 'db'"),
    ],
)
def test_impossible_arguments_are_refused(call, says):
    assert says in str(refusal(call))
