"""A runtime whose pods, delays and failures a test sets."""

import threading

from nodekit.runtime import InspectedPod, InspectedSandbox, ListedContainer, ListedPod, State
from nodekit.testing import FakeClock

PATIENCE = 30  # Seconds until a test that would hang fails instead.


def listed(uid, **states):
    """A pod with these containers, each named as its id."""
    containers = tuple(ListedContainer(name, State(state), name) for name, state in states.items())
    return ListedPod(uid, containers, namespace="default", name=uid)


def from_corpus(pod):
    def members(kind):
        return tuple(ListedContainer(each["id"], State(each["state"])) for each in pod[kind])

    return ListedPod(pod["uid"], members("containers"), members("sandboxes"))


class FakeRuntime:
    """`fails` and `hangs` hold UIDs, or "list" for the listing."""

    def __init__(self, *pods):
        self.pods, self.ips, self.clock = list(pods), {}, FakeClock()
        self.fails, self.hangs, self.asked = set(), set(), []
        self.list_seconds = self.inspect_seconds = 0
        self.hanging, self.released = threading.Semaphore(0), threading.Event()
        self._lock = threading.Lock()

    def list_pods(self):
        self._answer("list", self.list_seconds)
        return self.pods

    def inspect_pod(self, pod):
        self.asked.append(pod.uid)
        self._answer(pod.uid, self.inspect_seconds)
        sandboxes = (InspectedSandbox(id=s.id, ready=s.state == "running") for s in pod.sandboxes)
        ips = tuple(self.ips.get(pod.uid, ()))
        return InspectedPod(uid=pod.uid, ips=ips, sandboxes=tuple(sandboxes))

    def release(self):
        self.hangs = set()
        self.released.set()

    def _answer(self, subject, seconds):
        with self._lock:
            self.clock.sleep(seconds)
        if subject in self.hangs:
            self.hanging.release()
            self.released.wait(PATIENCE)
        if subject in self.fails:
            raise OSError("refused")
