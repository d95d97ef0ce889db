"""Garbage collection against containerd. The kubelet makes the pods, and is then stopped."""

import subprocess

import labnode
import node
import pytest

from nodekit import gc
from nodekit.pleg import Relister
from nodekit.runtime import CRIClient, NotFoundError

BUSYBOX, PAUSE = "localhost/busybox:lab", "localhost/pause:lab"


@pytest.fixture(scope="module")
def client():
    with CRIClient("/run/containerd/containerd.sock", timeout="60s") as client:
        yield client


@pytest.fixture(scope="module")
def pods(client):
    """`live` runs; `moved` has a dead container in an old sandbox; `doomed` runs for now."""
    node.configure()
    assert node.kubelet_starts()
    commands = {"live": "sleep 8001", "moved": "sleep 8002", "doomed": "sleep 8003"}
    node.add_pods(*(node.pod(name, command=command) for name, command in commands.items()))
    for name in commands:
        node.wait_until_running(f"{name}-lab")
    client.stop_sandbox(held(client, "moved").sandboxes[0].id)
    labnode.wait("a new sandbox", lambda: states(client, "moved") == ["running", "exited"])
    served = labnode.pods()
    node.stop_kubelet()  # So that each removal below is nodekit's.
    return served


def held(client, name):
    return next((pod for pod in client.inventory() if pod.name == f"{name}-lab"), None)


def states(client, name):
    return [container.state for container in held(client, name).containers]


def collector(client, pods, *, without=(), ready=True, **settings):
    known = [pod for name, pod in pods.items() if name.removesuffix("-lab") not in without]
    return gc.Collector(
        client, lambda: known, sources_ready=ready, settings=gc.Settings(**settings)
    )


def codes(items):
    return [(item.kind, item.name, item.reason.code) for item in items]


def test_the_defaults_agree_with_the_kubelet_and_planning_changes_nothing(client, pods):
    before = client.inventory()
    plan = collector(client, pods).plan()
    print(plan)
    assert plan.remove == ()
    assert collector(client, pods, max_dead_per_container=0).plan().remove
    assert client.inventory() == before
    assert [note.code for note in plan.notes] == ["under-high-mark"]


def test_dead_containers_and_sandboxes_go_and_live_ones_stay(client, pods):
    pids = [node.pid_of(f"sleep {number}") for number in (8001, 8002, 8003)]
    moved = held(client, "moved")
    result = collector(client, pods, max_dead_per_container=0).step()
    print(result)
    assert [item.id for item in result.removed] == [moved.containers[1].id, moved.sandboxes[1].id]
    assert result.failed == result.skipped == ()
    with pytest.raises(NotFoundError):
        client.container_status(moved.containers[1].id)
    assert held(client, "moved").sandboxes == moved.sandboxes[:1]
    assert [node.pid_of(f"sleep {number}") for number in (8001, 8002, 8003)] == pids


def test_a_plan_that_names_what_is_alive_kills_nothing(client, pods):
    ours, before = collector(client, pods), client.inventory()
    result = ours.apply(gc.Plan(remove=ours.plan().keep))
    print(result)
    assert result.removed == result.failed == ()
    assert client.inventory() == before
    assert len(client.list_images()) == 2


def test_a_deleted_pod_goes_on_its_events_once_the_sources_are_ready(client, pods):
    ours, relister = collector(client, pods, without=["doomed"]), Relister(client)
    relister.step(), relister.take()
    doomed = held(client, "doomed")
    assert ours.step().removed == ()

    def react():
        relister.step(wait=60)
        return [item.id for event in relister.take() for item in ours.handle(event).removed]

    client.stop_container(doomed.containers[0].id, grace_period=0)
    assert collector(client, pods, without=["doomed"], ready=False).step().removed == ()
    assert labnode.wait("the container to go", react) == [doomed.containers[0].id]
    client.stop_sandbox(doomed.sandboxes[0].id)
    assert labnode.wait("the sandbox to go", react) == [doomed.sandboxes[0].id]
    assert held(client, "doomed") is None
    assert states(client, "live") == ["running"]


def test_an_image_goes_once_unused_and_the_pause_image_never(client, pods):
    marks = {"image_high_percent": 0, "image_low_percent": 0, "image_min_age": 0}
    ours = collector(client, pods, without=["live", "moved", "doomed"], **marks)
    assert client.sandbox_image().tags == (PAUSE,)
    assert ours.reclaim("images").removed == ()
    for pod in client.inventory():
        client.stop_sandbox(pod.sandboxes[0].id)
    assert ours.reclaim("images").removed == ()  # Dead containers hold it too.
    assert len(ours.reclaim("containers").removed) == 4
    print(plan := ours.plan())
    assert codes(plan.keep) == [("image", PAUSE, "sandbox-image")]
    assert codes(ours.apply(plan).removed) == [("image", BUSYBOX, "disk-high")]
    left = subprocess.check_output(["ctr", "-n", "k8s.io", "images", "ls", "-q"], text=True)
    assert PAUSE in left
    assert BUSYBOX not in left
    assert client.inventory() == []
