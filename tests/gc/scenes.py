"""Short ways to write what a runtime holds, and to set up and question the fake one."""

from datetime import datetime, timedelta, timezone

from nodekit import FilesystemStats
from nodekit.runtime import (
    Image,
    InspectedContainer,
    InspectedPod,
    InspectedSandbox,
    RuntimeCallError,
)
from nodekit.testing import FakeRuntime

NOW = datetime(2025, 1, 1, tzinfo=timezone.utc)
# Each call that changes something, and whether it harms a container.
WRITES = {
    "remove_container": lambda each, id: each.id == id and each.state == "running",
    "stop_sandbox": lambda each, id: each.sandbox_id == id,
    "remove_sandbox": lambda each, id: each.sandbox_id == id,
    "remove_image": lambda each, id: each.image_ref == id,
}


def run(id, age=100, state="exited", *, sandbox="s", **fields):
    """A run of the container that the id's first letter names, created `age` seconds ago."""
    created = NOW - timedelta(seconds=age)
    return InspectedContainer(
        id=id, name=id[0], state=state, sandbox_id=sandbox, created_at=created, **fields
    )


def box(id="s", age=1000, *, ready=False):
    return InspectedSandbox(id=id, ready=ready, created_at=NOW - timedelta(seconds=age))


def held(*parts, name="web"):
    return InspectedPod(
        uid=name and f"uid-{name}",
        namespace="default",
        name=name,
        containers=tuple(each for each in parts if isinstance(each, InspectedContainer)),
        sandboxes=tuple(each for each in parts if isinstance(each, InspectedSandbox)),
    )


def image(id, size=30, **fields):
    return Image(id=id, size_bytes=size, **{"tags": (f"{id}:1",), **fields})


def disk(used):
    return FilesystemStats(capacity_bytes=1000, available_bytes=1000 - used)


def ids(items):
    return [item.id for item in items]


def codes(items):
    return {item.id: item.reason.code for item in items}


def holding(*pods, images=(), used=0):
    runtime = FakeRuntime(disk_bytes=1000)
    runtime.set_pods(*pods)
    runtime.images, runtime.used_disk_bytes = list(images), used
    return runtime


def refuse(runtime, ids):
    for id in ids:
        for call in WRITES:
            runtime.fail(call, on=id, error=RuntimeCallError("busy", code="refused"))


def containers(runtime):
    return [each for pod in runtime.pods for each in pod.containers]


def writes(runtime):
    return [f"{name.split('_')[0]} {id}" for name, id in runtime.calls if name in WRITES]


def casualties(runtime):
    """Return a list that gains each container which a later call harms."""

    def note(call):
        if is_harmed := WRITES.get(call.name):
            harmed.extend(each for each in containers(runtime) if is_harmed(each, call.subject))

    harmed = []
    runtime.before(run=note)
    return harmed
