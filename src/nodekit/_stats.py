"""The kubelet's `/stats/summary` document. A number that was not measured is `None`."""

from __future__ import annotations

from datetime import datetime

import attrs

from nodekit._errors import ParseError, expected
from nodekit._support import scalars
from nodekit._support.fields import Fields, unwrap


@attrs.frozen(kw_only=True)
class MemoryStats:
    """Memory use of a node, pod or container."""

    time: datetime | None = None
    available_bytes: int | None = None
    usage_bytes: int | None = None
    working_set_bytes: int | None = None


@attrs.frozen(kw_only=True)
class FilesystemStats:
    """Space and inodes of a file system, and how much of it one consumer uses."""

    time: datetime | None = None
    available_bytes: int | None = None
    capacity_bytes: int | None = None
    used_bytes: int | None = None
    inodes_free: int | None = None
    inodes: int | None = None
    inodes_used: int | None = None


@attrs.frozen(kw_only=True)
class PidStats:
    """The node's process ids. Each thread takes one."""

    time: datetime | None = None
    max_pids: int | None = None
    used_pids: int | None = None


@attrs.frozen(kw_only=True)
class ContainerStats:
    """Usage of one container, or of a system container such as `pods`."""

    name: str
    memory: MemoryStats | None = None
    rootfs: FilesystemStats | None = None
    logs: FilesystemStats | None = None


@attrs.frozen(kw_only=True)
class PodStats:
    """Usage of one pod. Its memory is its cgroup's, so it can exceed its containers' sum."""

    name: str
    namespace: str = "default"
    uid: str = ""
    memory: MemoryStats | None = None
    containers: tuple[ContainerStats, ...] = ()
    volumes: tuple[tuple[str, FilesystemStats], ...] = ()
    """Each volume's name and usage."""
    ephemeral_storage: FilesystemStats | None = None
    process_count: int | None = None


@attrs.frozen(kw_only=True)
class NodeStats:
    """Usage of the whole node."""

    name: str = ""
    memory: MemoryStats | None = None
    system_containers: tuple[ContainerStats, ...] = ()
    node_fs: FilesystemStats | None = None
    image_fs: FilesystemStats | None = None
    container_fs: FilesystemStats | None = None
    pids: PidStats | None = None


@attrs.frozen(kw_only=True)
class Summary:
    """Usage of a node and its pods at one moment.

    >>> summary = Summary.from_object({"node": {"memory": {"availableBytes": 1024}}})
    >>> summary.node.memory.available_bytes
    1024
    """

    node: NodeStats = NodeStats()
    pods: tuple[PodStats, ...] = ()

    @classmethod
    def from_object(cls, source: object) -> Summary:
        """Read the decoded JSON of `/stats/summary`. A `Summary` is returned as it is."""
        if isinstance(source, Summary):
            return source
        fields = Fields(unwrap(source))
        if fields.raw("node") is None and fields.raw("pods") is None:
            what = "the kubelet's /stats/summary, which has `node` and `pods`"
            raise expected(what, source, code="not-a-summary")
        pods = tuple(map(_read_pod, fields.children("pods")))
        summary = cls(node=_read_node(fields.child("node")), pods=pods)
        fields.finish()
        return summary


def _read_node(node: Fields) -> NodeStats:
    runtime = node.child("runtime")
    return NodeStats(
        name=node.get("nodeName", scalars.text, ""),
        memory=node.optional("memory", _read_memory),
        system_containers=tuple(map(_read_container, node.children("systemContainers"))),
        node_fs=node.optional("fs", _read_filesystem),
        image_fs=runtime.optional("imageFs", _read_filesystem),
        container_fs=runtime.optional("containerFs", _read_filesystem),
        pids=node.optional("rlimit", _read_pids),
    )


def _read_pod(pod: Fields) -> PodStats:
    reference = pod.child("podRef")
    if not reference.raw("uid") and not reference.raw("name"):
        pod.report("podRef", ParseError("missing; expected the pod's uid or name", code="missing"))
    return PodStats(
        name=reference.get("name", scalars.text, ""),
        namespace=reference.get("namespace", scalars.text, "default"),
        uid=reference.get("uid", scalars.text, ""),
        memory=pod.optional("memory", _read_memory),
        containers=tuple(map(_read_container, pod.children("containers"))),
        volumes=tuple(
            (volume.get("name", scalars.text, ""), _read_filesystem(volume))
            for volume in pod.children("volume")
        ),
        ephemeral_storage=pod.optional("ephemeral-storage", _read_filesystem),
        process_count=pod.child("process_stats").get("process_count", scalars.count),
    )


def _read_container(container: Fields) -> ContainerStats:
    return ContainerStats(
        name=container.get("name", scalars.text, ""),
        memory=container.optional("memory", _read_memory),
        rootfs=container.optional("rootfs", _read_filesystem),
        logs=container.optional("logs", _read_filesystem),
    )


def _read_memory(memory: Fields) -> MemoryStats:
    return MemoryStats(
        time=memory.get("time", scalars.timestamp),
        available_bytes=memory.get("availableBytes", scalars.count),
        usage_bytes=memory.get("usageBytes", scalars.count),
        working_set_bytes=memory.get("workingSetBytes", scalars.count),
    )


def _read_filesystem(filesystem: Fields) -> FilesystemStats:
    return FilesystemStats(
        time=filesystem.get("time", scalars.timestamp),
        available_bytes=filesystem.get("availableBytes", scalars.count),
        capacity_bytes=filesystem.get("capacityBytes", scalars.count),
        used_bytes=filesystem.get("usedBytes", scalars.count),
        inodes_free=filesystem.get("inodesFree", scalars.count),
        inodes=filesystem.get("inodes", scalars.count),
        inodes_used=filesystem.get("inodesUsed", scalars.count),
    )


def _read_pids(rlimit: Fields) -> PidStats:
    return PidStats(
        time=rlimit.get("time", scalars.timestamp),
        max_pids=rlimit.get("maxpid", scalars.count),
        used_pids=rlimit.get("curproc", scalars.count),
    )
