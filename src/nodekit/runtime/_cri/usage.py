"""From the runtime's messages to images and measurements."""

from __future__ import annotations

import contextlib
import json
import os

import attrs

from nodekit._host import Host
from nodekit._stats import ContainerStats, CPUStats, FilesystemStats, MemoryStats
from nodekit.runtime._cri.pods import POD_UID, name_of, to_time
from nodekit.runtime._cri.schema import Message
from nodekit.runtime._cri.values import ContainerUsage, Image, RuntimeFilesystem


def to_image(image: Message) -> Image:
    return Image(
        id=image.id,
        tags=tuple(image.repo_tags),
        digests=tuple(image.repo_digests),
        size_bytes=image.size,
        pinned=image.pinned,
    )


def sandbox_image_name(status: Message) -> str:
    """CRI has no field for it, but a verbose status may hold the runtime's configuration."""
    try:
        name = json.loads(status.info.get("config", ""))["sandboxImage"]
    except (ValueError, KeyError, TypeError, RecursionError):
        return ""
    return name if isinstance(name, str) and name.isprintable() else ""


def to_usage(stats: Message) -> ContainerUsage:
    has = stats.HasField
    return ContainerUsage(
        id=stats.attributes.id,
        pod_uid=stats.attributes.labels.get(POD_UID, ""),
        stats=ContainerStats(
            name=name_of(stats.attributes),
            cpu=_cpu(stats.cpu) if has("cpu") else None,
            memory=_memory(stats.memory) if has("memory") else None,
            rootfs=_used(stats.writable_layer) if has("writable_layer") else None,
        ),
    )


def to_filesystem(usage: Message, host: Host) -> RuntimeFilesystem:
    """The runtime says only what it uses, so the size comes from the host."""
    mountpoint, stats = usage.fs_id.mountpoint, _used(usage)
    if mountpoint and host.is_live:
        with contextlib.suppress(OSError):
            stats = _sized(stats, os.statvfs(host.root / mountpoint.lstrip("/")))
    return RuntimeFilesystem(mountpoint=mountpoint, stats=stats)


def _sized(stats: FilesystemStats, disk: os.statvfs_result) -> FilesystemStats:
    return attrs.evolve(
        stats,
        available_bytes=disk.f_bavail * disk.f_frsize,
        capacity_bytes=disk.f_blocks * disk.f_frsize,
        inodes_free=disk.f_ffree if disk.f_files else None,  # btrfs reports 0 of 0.
        inodes=disk.f_files or None,
    )


def _number(message: Message, field: str) -> int | None:
    return int(getattr(message, field).value) if message.HasField(field) else None


def _cpu(usage: Message) -> CPUStats:
    return CPUStats(
        time=to_time(usage.timestamp),
        usage_ns=_number(usage, "usage_core_nano_seconds"),
        usage_nano_cores=_number(usage, "usage_nano_cores"),
    )


def _memory(usage: Message) -> MemoryStats:
    return MemoryStats(
        time=to_time(usage.timestamp),
        # containerd says 0 where there is no limit, which would read as exhausted.
        available_bytes=_number(usage, "available_bytes") or None,
        usage_bytes=_number(usage, "usage_bytes"),
        working_set_bytes=_number(usage, "working_set_bytes"),
        rss_bytes=_number(usage, "rss_bytes"),
        page_faults=_number(usage, "page_faults"),
        major_page_faults=_number(usage, "major_page_faults"),
    )


def _used(usage: Message) -> FilesystemStats:
    return FilesystemStats(
        time=to_time(usage.timestamp),
        used_bytes=_number(usage, "used_bytes"),
        inodes_used=_number(usage, "inodes_used"),
    )
