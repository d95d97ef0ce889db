import pytest

from nodekit import status
from nodekit.runtime import InspectedContainer, InspectedPod

PROBE = {"tcpSocket": {"port": 80}}
POD = {
    "metadata": {"name": "web", "uid": "u"},
    "spec": {"containers": [{"name": "app", "startupProbe": PROBE, "readinessProbe": PROBE}]},
}


def app(runs, **theirs):
    inspected = InspectedPod(
        uid="u", containers=tuple(InspectedContainer(name="app", **run) for run in runs)
    )
    reported = {"containerStatuses": [{"name": "app", **theirs}, {"name": "unknown"}]}
    change = status.StatusManager().update(POD, inspected, wall_time=0, reported=reported)
    return change.status.container("app")


@pytest.mark.parametrize(("newest", "is_ready"), [("c1", True), ("c2", False)])
def test_probe_results_count_only_for_their_own_run(newest, is_ready):
    runs = [{"id": newest, "state": "running"}, {"id": "c0", "state": "exited"}]
    ours = app(runs, containerID="containerd://c1", started=True, ready=True)
    assert (ours.started, ours.ready) == (is_ready, is_ready)


@pytest.mark.parametrize(
    ("runs", "reason"),
    [
        ([], "BackOff"),
        ([{"id": "c1", "state": "exited", "exit_code": 1, "reason": "Error"}], "BackOff"),
        ([{"id": "c2", "state": "exited", "exit_code": 1, "reason": "Error"}], "Error"),
    ],
)
def test_a_reason_for_waiting_lasts_until_the_next_run(runs, reason):
    ours = app(runs, containerID="containerd://c1", state={"waiting": {"reason": "BackOff"}})
    assert ours.state.reason == reason
