"""Short ways to write listings, and to set up and question the fake runtime."""

from nodekit.runtime import ListedContainer, ListedPod, State
from nodekit.testing import FakeRuntime


def listed(uid, **states):
    """A pod with these containers, each named as its id."""
    containers = tuple(ListedContainer(name, State(state), name) for name, state in states.items())
    return ListedPod(uid, containers, namespace="default", name=uid)


def from_corpus(pod):
    def members(kind):
        return tuple(ListedContainer(each["id"], State(each["state"])) for each in pod[kind])

    return ListedPod(pod["uid"], members("containers"), members("sandboxes"))


def holding(*pods, kind=FakeRuntime):
    runtime = kind()
    runtime.set_pods(*pods)
    return runtime


def fail_only(runtime, *uids):
    runtime.recover()
    for uid in uids:
        runtime.fail("inspect_pod", on=uid, error=OSError("refused"))


def asked(runtime):
    return [call.subject for call in runtime.calls if call.name == "inspect_pod"]
