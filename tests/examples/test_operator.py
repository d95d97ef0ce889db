"""The example operator's handlers, given kopf's own objects. Nothing here logs in or connects."""

import copy
import json
import logging
import runpy
from pathlib import Path

import kopf
import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/operator/annotator.py"
PREFIX = "nodekit.example.com/"


@pytest.fixture(scope="module")
def example():
    usual = kopf.get_default_registry()
    kopf.set_default_registry(kopf.OperatorRegistry())
    try:
        return runpy.run_path(str(EXAMPLE))
    finally:
        kopf.set_default_registry(usual)


@pytest.fixture
def handle(example):
    """Deliver an event, merge the patch into the pod as a server would, and return the patch."""

    def deliver(pod, type="MODIFIED"):
        body, patch = kopf.Body(copy.deepcopy(pod)), kopf.Patch()
        logger = logging.getLogger("operator")
        # kopf would store a result in the pod's status.
        assert example["annotate"](type=type, body=body, patch=patch, logger=logger) is None
        assert dict(body) == pod
        changes = dict(patch.metadata.annotations)
        assert patch == ({"metadata": {"annotations": changes}} if changes else {})
        merged = pod["metadata"].get("annotations", {}) | changes
        pod["metadata"]["annotations"] = {k: v for k, v in merged.items() if v is not None}
        return {key.removeprefix(PREFIX): value for key, value in changes.items()}

    return deliver


def sized(name, cpu, memory="1Gi", **fields):
    return {"name": name, "resources": {"limits": {"cpu": cpu, "memory": memory}}, **fields}


def pod_of(*containers, **spec):
    return {"metadata": {"name": "web"}, "spec": {"containers": list(containers), **spec}}


def counts(annotations):
    containers = json.loads(annotations["exclusive-cpus"])
    return {name: (each["count"], each["code"]) for name, each in containers.items()}


@pytest.mark.parametrize("type", [None, "ADDED", "MODIFIED"])
def test_a_pod_is_annotated_once(handle, type):
    pod = pod_of(sized("app", "2"))
    assert handle(pod, type) == {
        "qos-class": "Guaranteed",
        "qos-reason": "cpu and memory requests equal their limits",
        "requests": '{"cpu": "2", "memory": "1Gi"}',
        "exclusive-cpus": '{"app": {"count": 2, "code": "exclusive", '
        '"why": "Guaranteed, with a whole request of 2"}}',
    }
    pod["status"] = {"phase": "Running", "qosClass": "Guaranteed"}
    assert handle(pod) == {}


@pytest.mark.parametrize(
    ("pod", "qos_class", "requests", "containers"),
    [
        (pod_of({"name": "app"}), "BestEffort", {}, {"app": (0, "not-guaranteed")}),
        (
            pod_of({"name": "app", "resources": {"requests": {"cpu": "2"}}}),
            "Burstable",
            {"cpu": "2"},
            {"app": (0, "not-guaranteed")},
        ),
        (
            pod_of(
                sized("app", "2"),
                initContainers=[sized("proxy", "100m", restartPolicy="Always"), sized("init", "4")],
                overhead={"cpu": "250m"},
            ),
            "Guaranteed",
            {"cpu": "4350m", "memory": "2Gi"},
            {"proxy": (0, "fractional-request"), "init": (4, "exclusive"), "app": (2, "exclusive")},
        ),
    ],
    ids=["best effort", "burstable", "sidecar, init container and overhead"],
)
def test_the_answers(handle, pod, qos_class, requests, containers):
    patch = handle(pod)
    assert (patch["qos-class"], json.loads(patch["requests"])) == (qos_class, requests)
    assert counts(patch) == containers


def test_a_resize_moves_the_requests_at_once_and_the_cpus_when_granted(handle):
    pod, allocated = pod_of(sized("app", "2")), {"cpu": "2", "memory": "1Gi"}
    pod["status"] = {"containerStatuses": [{"name": "app", "allocatedResources": allocated}]}
    handle(pod)
    pod["spec"]["containers"] = [sized("app", "3")]
    assert handle(pod) == {"requests": '{"cpu": "3", "memory": "1Gi"}', "resizing": "true"}
    allocated["cpu"] = "3"
    patch = handle(pod)
    assert (counts(patch), patch["resizing"], len(patch)) == ({"app": (3, "exclusive")}, None, 2)
    assert handle(pod) == {}


def test_only_its_own_wrong_annotations_are_touched(handle):
    pod = pod_of({"name": "app"})
    handle(pod)
    pod["metadata"]["annotations"] |= {"team": "a", f"{PREFIX}qos-class": "x", f"{PREFIX}old": ""}
    assert handle(pod) == {"qos-class": "BestEffort", "old": None}


def test_a_pod_on_its_way_out_is_left_alone(handle):
    pod = pod_of({"name": "app"})
    assert handle(pod, "DELETED") == {}
    pod["metadata"]["deletionTimestamp"] = "2025-01-01T00:00:00Z"
    assert handle(pod) == {}


def test_an_unreadable_pod_loses_its_answers_and_is_reported_once(handle, caplog):
    pod = pod_of(sized("app", "2"))
    answers = handle(pod)
    pod["spec"]["containers"] = [sized("app", "2", "100E")]
    patch = handle(pod)
    assert "spec.containers[0].resources.limits.memory: expected" in patch.pop("error")
    assert patch == dict.fromkeys(answers)
    assert handle(pod) == {}
    assert [record.levelname for record in caplog.records] == ["WARNING"]

    pod["spec"]["containers"] = [sized("app", "2")]
    assert handle(pod) == answers | {"error": None}


def test_many_faults_make_a_bounded_annotation_and_one_log_line(handle, caplog):
    pod = pod_of(*(sized(f"c{number}", "1", "100E") for number in range(50)))
    assert len(handle(pod)["error"]) == 1000
    assert caplog.messages[0].isprintable()
    assert handle(pod) == {}


def test_kopf_is_kept_to_pods(example):
    settings = kopf.OperatorSettings()
    example["configure"](settings=settings)
    assert not settings.posting.enabled
    assert settings.scanning.disabled
    assert settings.peering.standalone
