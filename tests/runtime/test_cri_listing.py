import pytest

from nodekit import ParseError
from nodekit.pleg import Relister
from tests.fake_cri import client, cri, decode, encode  # noqa: F401


@pytest.fixture
def node(cri, client):  # noqa: F811
    """Two pods, in a runtime that applies filters as containerd does."""
    sandboxes = [{"id": f"s{uid}", "metadata": {"uid": uid, "name": uid}} for uid in "ab"]
    cri.containers = [
        {"id": "a1", "pod_sandbox_id": "sa", "labels": {"io.kubernetes.pod.uid": "a"}, "state": 1},
        {"id": "a2", "pod_sandbox_id": "sa", "labels": {}, "state": 2},
        {"id": "a3", "pod_sandbox_id": "gone", "labels": {"io.kubernetes.pod.uid": "a"}},
        {"id": "b1", "pod_sandbox_id": "sb", "labels": {"io.kubernetes.pod.uid": "b"}, "state": 1},
    ]

    def list_sandboxes(request, context):
        labels = decode("ListPodSandboxRequest", request).filter.label_selector
        uid = labels.get("io.kubernetes.pod.uid")
        kept = [each for each in sandboxes if uid in (None, each["metadata"]["uid"])]
        return encode("ListPodSandboxResponse", items=kept)

    def list_containers(request, context):  # The fake applies the labels itself.
        home = decode("ListContainersRequest", request).filter.pod_sandbox_id
        kept = [each for each in cri.containers if home in ("", each["pod_sandbox_id"])]
        return encode("ListContainersResponse", containers=kept)

    cri.answers.update(ListPodSandbox=list_sandboxes, ListContainers=list_containers)
    return cri, client


def test_one_pod_is_listed_as_among_all_even_without_labels_or_a_sandbox(node):
    _, runtime = node
    a, b = runtime.list_pods()
    assert [each.id for each in a.containers] == ["a1", "a2", "a3"]
    assert [runtime.list_pod(uid) for uid in ("a", "b", "c", "")] == [a, b, None, None]
    with pytest.raises(ParseError):
        runtime.list_pod(a)


def test_a_relist_of_one_pod_leaves_the_others(node):
    server, runtime = node
    relister = Relister(runtime)
    relister.step()
    server.containers[0]["state"] = server.containers[3]["state"] = 2
    assert [event.container.id for event in relister.step(only="a").events] == ["a1"]
    assert [event.container.id for event in relister.step().events] == ["b1"]


def test_a_listing_is_built_again_only_after_a_change(node):
    server, runtime = node
    a, _ = first = runtime.list_pods()
    first.clear()
    server.containers.reverse()
    assert runtime.list_pods()[0] is a
    server.containers[-1]["state"] = 2
    assert runtime.list_pods()[0].containers[0].state == "exited"
