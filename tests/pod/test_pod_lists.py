"""Everything that takes many pods takes them in the same forms."""

from types import SimpleNamespace

import pytest

from nodekit import eviction, qos
from nodekit.cpumanager import synthetic_topology
from nodekit.node import Node, explain
from nodekit.testing import pod, summary
from tests.builders import places, refusal

NODE = Node.synthetic(synthetic_topology(cores_per_socket=4), memory_bytes="8Gi")
STATS = summary(a=1, b=2, done=3, failed=4)
RUNNING = [pod("a", requests="cpu=1"), pod("b", requests="cpu=1", status={"phase": "Pending"})]
FINISHED = [
    pod("done", requests="cpu=2", status={"phase": "Succeeded"}),
    pod("failed", requests="cpu=2", status={"phase": "Failed"}),
]


def ranked(pods):
    return [candidate.pod.name for candidate in eviction.rank(pods, STATS)]


def burstable_shares(pods):
    return qos.level_cgroups(pods, NODE.machine).burstable.values.cpu_shares


def given_cgroups(pods):
    return [outcome.pod.name for outcome in explain(pods, NODE).pods if outcome.cgroup]


@pytest.mark.parametrize(
    ("function", "answer"),
    [(ranked, ["b", "a"]), (burstable_shares, 2048), (given_cgroups, ["a", "b"])],
)
@pytest.mark.parametrize(
    "form",
    [
        pytest.param(list, id="a list"),
        pytest.param(iter, id="an iterator"),
        pytest.param(lambda pods: {"kind": "PodList", "items": pods}, id="a decoded PodList"),
        pytest.param(lambda pods: SimpleNamespace(items=pods), id="a client's PodList"),
    ],
)
def test_any_form_is_read_and_finished_pods_do_not_count(function, answer, form):
    assert function(form(FINISHED + RUNNING)) == answer


@pytest.mark.parametrize("function", [ranked, burstable_shares, given_cgroups])
def test_what_is_no_list_of_pods_is_refused(function):
    for junk in (pod(), "pods.yaml", None):
        assert refusal(function, junk).code == "not-a-list"
    error = refusal(function, [pod(), pod(priority="high"), 7])
    assert [place.split(":")[0] for place in places(error)] == ["pods[1]", "pods[2]"]
