"""Short ways to write what a runtime holds, and a runtime that holds it."""

from datetime import datetime, timedelta, timezone

import attrs

from nodekit import FilesystemStats
from nodekit.runtime import (
    Image,
    ImageFsInfo,
    InspectedContainer,
    InspectedPod,
    InspectedSandbox,
    NotFoundError,
    RuntimeCallError,
    RuntimeFilesystem,
)

NOW = datetime(2025, 1, 1, tzinfo=timezone.utc)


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


class Runtime:
    """Like a real one, it removes whatever it is told to. `casualties` is what that harmed."""

    def __init__(self, *pods, images=(), used=0):
        self.pods, self.images, self.used = list(pods), list(images), used
        self.writes, self.statuses, self.casualties, self.refuses = [], [], [], set()
        self.after_write = lambda: None

    def containers(self):
        return [each for pod in self.pods for each in pod.containers]

    def inventory(self):
        return list(self.pods)

    def container_status(self, id):
        self.statuses.append(id)
        for each in self.containers():
            if each.id == id:
                return each
        raise NotFoundError("no such container", code="not-found")

    def list_images(self):
        return list(self.images)

    def image_fs_info(self):
        return ImageFsInfo(images=(RuntimeFilesystem(mountpoint="/i", stats=disk(self.used)),))

    def remove_container(self, id):
        self._write("remove", id, lambda each: each.id == id and each.state == "running")

    def stop_sandbox(self, id):
        self._write("stop", id, lambda each: each.sandbox_id == id)

    def remove_sandbox(self, id):
        self._write("remove", id, lambda each: each.sandbox_id == id)

    def remove_image(self, id):
        self._write("remove", id, lambda each: each.image_ref == id)

    def _write(self, verb, id, is_harmed):
        if id in self.refuses:
            raise RuntimeCallError("busy", code="refused")
        self.writes.append(f"{verb} {id}")
        self.casualties += filter(is_harmed, self.containers())

        def without(items):
            return tuple(each for each in items if each.id != id or verb == "stop")

        self.used -= sum(each.size_bytes for each in self.images if each.id == id)
        self.images = list(without(self.images))
        self.pods = [
            attrs.evolve(pod, containers=without(pod.containers), sandboxes=without(pod.sandboxes))
            for pod in self.pods
        ]
        self.after_write()
