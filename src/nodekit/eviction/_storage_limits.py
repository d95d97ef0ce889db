"""Pods that use more local storage than their own limits allow, whatever the node has left."""

from __future__ import annotations

from collections.abc import Iterator

from nodekit._pod import Pod
from nodekit._quantity import Quantity
from nodekit._reason import Reason
from nodekit._stats import FilesystemStats, PodStats
from nodekit.eviction._messages import Eviction
from nodekit.eviction._usage import Layout

_STORAGE = "ephemeral-storage"


def over_its_limit(pod: Pod, stats: PodStats, layout: Layout) -> Eviction | None:
    for code, subject, usage, limit, message in _limits(pod, stats, layout):
        if limit < usage:
            sentence = "{subject} uses {usage:bytes}, over its storage limit of {limit}"
            reason = Reason(code, sentence, subject=subject, usage=usage, limit=limit)
            return Eviction(
                pod=pod, grace_seconds=1, message=message, reason=reason, is_disruption=False
            )
    return None


def _limits(
    pod: Pod, stats: PodStats, layout: Layout
) -> Iterator[tuple[str, str, int, Quantity, str]]:
    """Yield each limit with its usage, in the order in which the kubelet looks."""
    volumes = {volume.name: volume for volume in stats.volumes}
    for volume in pod.volumes:
        if limit := volume.size_limit:
            message = f'Usage of EmptyDir volume "{volume.name}" exceeds the limit "{limit}". '
            used = _used(volumes.get(volume.name))
            yield "volume-limit", f"volume {volume.name}", used, limit, message

    # One container's limit caps the whole pod, since the others add nothing to the sum.
    if (limit := pod.limits.get(_STORAGE)) is not None:
        message = (
            "Pod ephemeral local storage usage exceeds the total limit of containers "
            f"{limit.canonical}. "
        )
        yield "pod-storage-limit", "the pod", _used(stats.ephemeral_storage), limit, message

    limits = {each.name: each.limits.get(_STORAGE) for each in pod.containers}
    for container in stats.containers:
        if limit := limits.get(name := container.name):
            used = _used(container.logs) + _used(
                container.rootfs if layout is Layout.SINGLE else None
            )
            message = f'Container {name} exceeded its local ephemeral storage limit "{limit}". '
            yield "container-storage-limit", f"container {name}", used, limit, message


def _used(usage: FilesystemStats | None) -> int:
    return (usage and usage.used_bytes) or 0
