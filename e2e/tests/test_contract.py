"""containerd keeps the contract that the fake runtime is held to."""

import labnode
import node
import pytest

from nodekit.runtime import CRIClient, NotFoundError, RuntimeCallError
from nodekit.testing import FakeRuntime, check_runtime

WAIT = "sh -c 'until [ -s /code ]; do sleep 1; done; exit $(cat /code)'"


@pytest.fixture(scope="module")
def client():
    with CRIClient("/run/containerd/containerd.sock", timeout="60s") as client:
        yield client


class StaticPod:
    """The kubelet runs only while it starts the container, so it undoes nothing."""

    def __init__(self, client, name):
        self.client, self.name, self.is_added = client, name, False

    def held(self):
        return [pod for pod in self.client.list_pods() if pod.name == f"{self.name}-lab"]

    def running(self):
        return [run.id for pod in self.held() for run in pod.containers if run.state == "running"]

    def start(self):
        node.configure()
        assert node.kubelet_starts()
        if not self.is_added:
            node.add_pods(node.pod(self.name, command=WAIT))
            self.is_added = True
        labnode.wait("the container to run", self.running)
        node.stop_kubelet()
        return self.held()[0].uid

    def exit(self, exit_code):
        # Written after the command has returned, or the exit could end the command too.
        later = f"(sleep 3; echo {exit_code} >/code) >/dev/null 2>&1 &"
        assert self.client.exec(self.running()[0], ["sh", "-c", later]).exit_code == 0

    def remove(self):
        for manifest in node.MANIFESTS.iterdir():
            manifest.unlink()
        for pod in self.held():
            for sandbox in pod.sandboxes:
                self.client.stop_sandbox(sandbox.id)
                self.client.remove_sandbox(sandbox.id)


def test_containerd_keeps_every_clause(client):
    print(held := check_runtime(client, StaticPod(client, "life"), timeout="2m"))
    assert len(held) == 20


def beyond_the_contract(runtime, app):
    """Where runtimes may differ, the fake follows containerd."""

    def outcome(call, *arguments):
        try:
            call(*arguments)
        except NotFoundError:
            return "not-found"
        except RuntimeCallError as error:
            return error.code
        return "returns"

    nobody = "0" * 64
    calls = ["stop_container", "remove_container", "stop_sandbox", "remove_sandbox", "remove_image"]
    seen = {name: outcome(getattr(runtime, name), nobody) for name in calls}
    seen["exec in nobody"] = outcome(runtime.exec, nobody, ["true"])
    seen["no such program"] = outcome(runtime.exec, app, ["no-such-program"])
    runtime.stop_container(app, grace_period=0)
    seen["exec when dead"] = outcome(runtime.exec, app, ["true"])
    seen["stop when dead"] = outcome(runtime.stop_container, app)
    status = runtime.container_status(app)
    return seen | {"killed": (status.exit_code, status.reason, status.sandbox_id)}


def test_the_fake_has_containerds_errors_too(client):
    pod, fake = StaticPod(client, "errors"), FakeRuntime()
    pod.start()
    print(real := beyond_the_contract(client, pod.running()[0]))
    assert beyond_the_contract(fake, fake.start_container("errors")) == real
