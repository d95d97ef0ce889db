"""What only a CRI runtime tells: its version, images, usage, commands' results and events."""

from __future__ import annotations

from datetime import datetime

import attrs

from nodekit._stats import ContainerStats, FilesystemStats


@attrs.frozen(kw_only=True)
class RuntimeVersion:
    """Which runtime this is."""

    name: str
    """Such as `containerd` or `cri-o`."""
    version: str
    api_version: str


@attrs.frozen(kw_only=True)
class Image:
    """An image that the runtime holds."""

    id: str
    tags: tuple[str, ...] = ()
    digests: tuple[str, ...] = ()
    size_bytes: int = 0
    pinned: bool = False
    """Whether the runtime asks that it never be collected."""


@attrs.frozen(kw_only=True)
class RuntimeFilesystem:
    """One file system that the runtime uses."""

    mountpoint: str
    """The runtime's directory, as the host knows it."""
    stats: FilesystemStats
    """What the runtime uses there. Capacity is known if the directory is on a live host."""


@attrs.frozen(kw_only=True)
class ImageFsInfo:
    """The file systems that hold images and writable layers."""

    images: tuple[RuntimeFilesystem, ...] = ()
    containers: tuple[RuntimeFilesystem, ...] = ()
    """Where writable layers are. It may be empty if they are with the images."""


@attrs.frozen(kw_only=True)
class ContainerUsage:
    """One run of a container, measured by the runtime."""

    id: str
    pod_uid: str
    stats: ContainerStats


@attrs.frozen(kw_only=True)
class ExecResult:
    """A command's exit code and output."""

    exit_code: int
    stdout: bytes = b""
    stderr: bytes = b""


@attrs.frozen(kw_only=True)
class RuntimeEvent:
    """A change that the runtime announces."""

    id: str
    """That of a container or a sandbox."""
    kind: str
    """`created`, `started`, `stopped`, `deleted`, or `unknown` for any other."""
    pod_uid: str = ""
    time: datetime | None = None
