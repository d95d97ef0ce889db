"""What the kubelet's release selects."""

import json

import pytest

from nodekit import cpumanager, qos
from nodekit.config import KubeletConfig
from nodekit.node import Node, explain
from nodekit.testing import pod
from tests.builders import refusal
from tests.recordings import Recording

RELEASES = ("1.34", "1.35", "1.36")


def at_each_release(read, fields=None):
    return [read(KubeletConfig.from_object(fields or {}, version=each)) for each in RELEASES]


@pytest.mark.parametrize(
    ("read", "values"),
    [
        (lambda config: str(config.version), list(RELEASES)),
        (lambda config: bool(config.needs_cgroup_v2), [False, True, True]),
        (lambda config: config.qos.use_allocated, [False, True, True]),
        (lambda config: config.status.container_restart_rules, [False, True, True]),
        (lambda config: config.status.restart_all_containers, [False, False, True]),
        (lambda config: config.cpu_manager.count_from_status, [True, True, False]),
        (lambda config: config.pleg.sync_events, [False, False, True]),
    ],
)
def test_settings_by_release(read, values):
    assert at_each_release(read) == values


def test_a_custom_period_needs_no_gate_from_1_36():
    fields = {"cpuCFSQuotaPeriod": "50ms"}
    assert refusal(KubeletConfig.from_object, fields, version="1.35").code == "period-needs-gate"
    assert KubeletConfig.from_object(fields, version="1.36").qos.quota_us(1000) == 50_000


def test_options_that_graduate_in_1_36_need_no_gate():
    fields = {
        "cpuManagerPolicy": "static",
        "reservedSystemCPUs": "0",
        "cpuManagerPolicyOptions": {"strict-cpu-reservation": "true"},
        "featureGates": {"CPUManagerPolicyBetaOptions": False},
    }
    assert refusal(KubeletConfig.from_object, fields).code == "option-gate-off"
    assert KubeletConfig.from_object(fields, version="1.36").cpu_manager.strict_reservation


def test_overwriting_the_grace_period_is_locked_off_from_1_35():
    fields = {"featureGates": {"AllowOverwriteTerminationGracePeriodSeconds": True}}
    assert KubeletConfig.from_object(fields).eviction.override_pod_grace
    assert refusal(KubeletConfig.from_object, fields, version="1.35").code == "locked"


def test_a_flag_cannot_rely_on_a_gate_that_only_the_file_turns_on():
    options = {"flags": "--feature-gates=GangScheduling=true", "version": "1.35"}
    fields = {"featureGates": {"GenericWorkload": True}}
    assert refusal(KubeletConfig.from_object, fields, **options).code == "flags-alone"


def test_a_release_newer_than_the_catalogue_loads_on_request():
    fields = {"featureGates": {"Teleport": True}}
    assert refusal(KubeletConfig.from_object, fields, version="1.40").code == "unknown-release"
    loaded = KubeletConfig.from_object(fields, version="1.40", strict=False)
    assert loaded.feature_gates["Teleport"]
    assert "1.40" in " ".join(map(str, loaded.notes))


def waiting_for_a_resize():
    status = {
        "conditions": [{"type": "PodResizePending", "status": "True"}],
        "containerStatuses": [
            {
                "name": "app",
                "allocatedResources": {"cpu": "1", "memory": "1Gi"},
                "resources": {"limits": {"memory": "2Gi"}},
            }
        ],
    }
    return pod(requests="cpu=2 memory=2Gi", limits="memory=4Gi", status=status)


@pytest.mark.parametrize(
    ("version", "weight", "limit", "score"), [("1.34", "79", 4, 750), ("1.35", "39", 2, 875)]
)
def test_from_1_35_cgroups_follow_what_is_allocated(version, weight, limit, score):
    config = KubeletConfig.from_object({}, version=version)
    node = Node.synthetic(
        cpumanager.synthetic_topology(cores_per_socket=4), memory_bytes="8Gi", config=config
    )
    answer = explain([waiting_for_a_resize()], node).to_dict()
    (outcome,) = answer["pods"]
    assert outcome["cgroup"]["files"] == {"cpu.weight": weight, "memory.max": str(limit << 30)}
    assert answer["levels"]["burstable"]["files"]["cpu.weight"] == weight
    assert outcome["containers"][0]["files"]["memory.max"] == str(limit << 30)
    assert outcome["containers"][0]["oom_score_adj"] == score


def test_a_pod_that_is_not_being_resized_is_the_same_at_every_release():
    web = pod(requests="cpu=2")
    first, *others = at_each_release(lambda config: qos.pod_cgroup(web, settings=config.qos))
    assert others == [first, first]


@pytest.mark.parametrize(
    ("options", "findings"),
    [
        ([], 0),
        (["--version=1.35"], 1),
        (["--version=1.35", "--kubelet-flags=--fail-cgroupv1=0"], 0),
    ],
)
def test_doctor_foresees_that_1_35_refuses_cgroup_v1(cli, host_of, options, findings):
    recording = Recording("v1-systemd")
    files = ["--config", recording.path / "kubelet.yaml", "--root", host_of(recording).root]
    found = json.loads(cli("doctor", "--json", *files, *options).out)["findings"]
    assert ["failCgroupV1" in each["message"] for each in found] == [True] * findings


def test_a_flag_that_1_35_removed(cli):
    flag = "--pod-infra-container-image=pause"
    assert KubeletConfig.from_object({}, flags=flag).notes == ()
    assert refusal(KubeletConfig.from_object, {}, flags=flag, version="1.35").code == "removed-flag"
    answer = json.loads(cli("gates", "--json", f"--kubelet-flags={flag}", "--upgrade-to=1.35").out)
    assert [each["subject"] for each in answer["findings"]] == ["--pod-infra-container-image"]
