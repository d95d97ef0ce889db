"""What the other pieces report, in the kubelet's words."""

import errno
from types import SimpleNamespace

import pytest

from nodekit import HostError, events
from nodekit.cgroups import CgroupError, CgroupValues
from nodekit.events import Subject
from nodekit.eviction import rejection_under_pressure
from nodekit.probes import ProbeResult
from nodekit.testing import pod
from tests.builders import Mi, places, refusal
from tests.eviction.scenes import HARD, PODS, manager, reading
from tests.fake_kernel import LAYOUTS, FakeKernel, refuse

WEB, NODE = Subject.pod(pod()), Subject.node("node-1")
POD_FAILED = "FailedCreatePodContainer", "unable to ensure pod container exists"
NODE_FAILED = (
    "FailedNodeAllocatableEnforcement",
    'Failed to update Node Allocatable Limits ["kubepods"]',
)


def said(notice):
    assert notice.type == "Warning"
    return notice.subject, notice.reason, notice.message


def test_an_eviction_is_evicted_with_its_message_and_annotations():
    [eviction] = manager(HARD).decide(PODS, reading(50 * Mi), now=0).evictions
    notice = events.from_eviction(eviction)
    assert said(notice) == (Subject.pod(pod("big")), "Evicted", eviction.message)
    assert notice.annotations["starved_resource"] == "memory"


def test_a_rejection_has_the_reason_of_the_pod_s_status():
    notice = events.from_rejection(rejection_under_pressure(pod(), ["DiskPressure"]), pod=pod())
    assert said(notice) == (WEB, "Evicted", "The node had condition: [DiskPressure]. ")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("cgroup", "subject", "words"),
    [
        pytest.param("kubepods/besteffort/poduid-web", WEB, POD_FAILED, id="a pod's"),
        pytest.param("kubepods/poduid-web2", NODE, POD_FAILED, id="an unknown pod's"),
        pytest.param("kubepods", NODE, NODE_FAILED, id="node allocatable"),
        pytest.param("kubepods/burstable", NODE, NODE_FAILED, id="a QoS level"),
    ],
)
def test_a_failed_cgroup_update_goes_to_its_owner(tmp_path, layout, cgroup, subject, words):
    with FakeKernel(tmp_path, layout) as kernel:
        tree = kernel.tree()
        tree.ensure(cgroup)
        plan = tree.plan({cgroup: CgroupValues(pids_max=5)})
        kernel.before_change = lambda: refuse(errno.EROFS)
        with pytest.raises(HostError) as caught:
            tree.apply(plan)
    notice = events.from_cgroup_error(caught.value, pods=[pod("db"), pod()], node_name="node-1")
    assert said(notice) == (subject, words[0], f"{words[1]}: {caught.value}")


@pytest.mark.parametrize(
    ("where", "subject"),
    [
        (["kubepods-burstable-poduid_web.slice"], WEB),
        (["/kubepods.slice/kubepods-poduid_web.slice/memory.max"], WEB),
        (["/agent/poduid-web"], WEB),
        (["/run/dbus/system_bus_socket"], NODE),
        ([], NODE),
    ],
)
def test_the_owner_is_found_under_either_driver_and_any_root(where, subject):
    error = CgroupError("refused", where=where)
    assert events.from_cgroup_error(error, pods=[pod()], node_name="node-1").subject == subject


def result(kind, outcome):
    return ProbeResult(pod=pod(), container="app", kind=kind, outcome=outcome, output="503")


@pytest.mark.parametrize(
    ("kind", "outcome", "reason", "message"),
    [
        ("liveness", "failure", "Unhealthy", "Liveness probe failed: 503"),
        ("readiness", "warning", "ProbeWarning", "Readiness probe warning: 503"),
        (
            "startup",
            "error",
            "Unhealthy",
            "Startup probe errored and resulted in unknown state: 503",
        ),
    ],
)
def test_a_probe_that_did_not_succeed_warns_about_its_container(kind, outcome, reason, message):
    subject = Subject.pod(pod(), container="app")
    assert said(events.from_probe(result(kind, outcome))) == (subject, reason, message)


def test_a_successful_probe_is_no_event():
    assert events.from_probe(result("liveness", "success")) is None


@pytest.mark.parametrize(
    ("field", "fields"), [("kind", ("health", "failure")), ("outcome", ("startup", "fine"))]
)
def test_an_unknown_kind_or_outcome_is_refused(field, fields):
    probed = SimpleNamespace(
        pod=pod(), container="app", kind=fields[0], outcome=fields[1], output=""
    )
    assert places(refusal(events.from_probe, probed)) == [field]


def test_the_wrong_value_is_refused_with_what_would_work():
    assert "an Eviction" in str(refusal(events.from_eviction, pod()))
    assert "a Rejection" in str(refusal(events.from_rejection, None, pod=pod()))
    assert "a HostError" in str(refusal(events.from_cgroup_error, "no", pods=[], node_name="n"))
