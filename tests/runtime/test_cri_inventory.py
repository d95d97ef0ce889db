"""The calls that garbage collection needs."""

import pytest

from nodekit import ParseError
from nodekit.runtime import RuntimeCallError
from tests import fake_cri
from tests.fake_cri import encode, refuse

cri, client = fake_cri.cri, fake_cri.client


def test_the_inventory_agrees_with_inspection_in_two_calls(cri, client):
    cri.stage = "6-new-sandbox"
    [pod] = client.inventory()
    assert [name for name, _ in cri.requests] == ["ListPodSandbox", "ListContainers"]

    def facts(pod):
        return (
            (pod.uid, pod.namespace, pod.name),
            [(s.id, s.ready, s.attempt, s.created_at) for s in pod.sandboxes],
            [(c.id, c.name, c.state, c.sandbox_id, c.created_at) for c in pod.containers],
        )

    assert facts(pod) == facts(client.inspect_pod(client.list_pods()[0]))
    assert pod.containers[0].image_ref == client.list_images()[0].id


# Spelt out in bytes, so that the schema is not checked against itself.
def test_a_container_of_no_pod_is_in_the_inventory_with_its_image(cri, client):
    cri.stage = "0-empty"
    cri.answers["ListContainers"] = b"\x0a\x0e\x0a\x01c\x22\x03\x0a\x01n\x2a\x01r\x52\x01i"
    [pod] = client.inventory()
    [found] = pod.containers
    assert (pod.uid, found.image, found.image_ref, found.image_id) == ("", "n", "r", "i")


def test_image_volumes(cri, client):
    cri.answers["ContainerStatus"] = b"\x0a\x0d\x72\x05\x4a\x03\x0a\x01v\x72\x00\x8a\x01\x01i"
    status = client.container_status("c")
    assert (status.mounted_images, status.image_id) == (("v",), "i")


def test_remove_image(cri, client):
    cri.answers["RemoveImage"] = b""
    client.remove_image("i")
    with pytest.raises(ParseError, match="expected an image"):
        client.remove_image("")
    assert cri.requests == [("RemoveImage", b"\x0a\x03\x0a\x01i")]


def test_the_runtime_resolves_the_name_of_its_sandbox_image(cri, client):
    cri.answers["Status"] = encode("StatusResponse", info={"config": '{"sandboxImage": "p"}'})
    cri.answers["ImageStatus"] = b"\x0a\x03\x0a\x01i"
    assert client.sandbox_image().id == "i"
    assert cri.requests == [("Status", b"\x08\x01"), ("ImageStatus", b"\x0a\x03\x0a\x01p")]


@pytest.mark.parametrize("config", ["", "{}", "[]", "null", '{"sandboxImage": 1}'])
def test_a_runtime_that_does_not_name_it(cri, client, config):
    cri.answers["Status"] = encode("StatusResponse", info={"config": config})
    assert client.sandbox_image() is None


def test_a_failure_to_name_it_is_an_error_unless_the_call_is_missing(cri, client):
    assert client.sandbox_image() is None
    cri.answers["Status"] = refuse("INTERNAL")
    with pytest.raises(RuntimeCallError):
        client.sandbox_image()
