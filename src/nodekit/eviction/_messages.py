"""One pod's eviction, and the kubelet's words for it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from nodekit._pod import Pod
from nodekit._quantity import Quantity, QuantityFormat
from nodekit._reason import Reason
from nodekit._stats import ContainerStats, PodStats
from nodekit._support.frozen import FrozenDict
from nodekit.eviction._observe import ThresholdStatus


@attrs.frozen(kw_only=True)
class Eviction:
    """A pod to evict. It ends with the phase `Failed`, the reason `Evicted` and this message."""

    pod: Pod = attrs.field(repr=lambda pod: pod.full_name)
    grace_seconds: int
    message: str
    """The kubelet's, to the letter."""
    reason: Reason
    is_disruption: bool
    """Whether the pod gets the condition `DisruptionTarget`: the node was short, not the pod."""
    annotations: Mapping[str, str] = FrozenDict()
    """For the pod's `Evicted` event."""

    @property
    def effective_grace_seconds(self) -> int:
        """How long the pod really gets, which is never under a second."""
        return max(self.grace_seconds, 1)

    def __str__(self) -> str:
        return f"evict {self.pod.full_name}: {self.reason}"

    def to_dict(self) -> dict[str, Any]:
        """Return it as JSON-ready data."""
        return {
            "namespace": self.pod.namespace,
            "name": self.pod.name,
            "uid": self.pod.uid,
            "grace_seconds": self.grace_seconds,
            "message": self.message,
            "reason": self.reason.to_dict(),
            "is_disruption": self.is_disruption,
            "annotations": dict(self.annotations),
        }


def threshold_sentence(status: ThresholdStatus) -> str:
    if (seen := status.observation) is None:
        return ""
    counted = status.threshold.signal.resource in ("inodes", "pids")
    format: QuantityFormat = "DecimalSI" if counted else "BinarySI"
    available = Quantity.from_value(seen.available, format)
    return f"Threshold quantity: {status.threshold.amount(seen.capacity)}, available: {available}. "


def pressure_message(
    resource: str, cause: str, pod: Pod, stats: PodStats | None
) -> tuple[str, Mapping[str, str]]:
    """Return the message and the annotations for a pod evicted because the node is short."""
    message = f"The node was low on resource: {resource}. {cause}"
    if stats is None:
        return message, FrozenDict()
    blame = "{} {} was using {}, request is {}, has larger consumption of " + f"{resource}. "
    annotations = {"starved_resource": resource}
    if (
        resource == "memory"
        and pod.resources
        and "memory" in pod.resources.requests
        and stats.memory
    ):
        usage = Quantity.from_value(stats.memory.working_set_bytes or 0, "BinarySI")
        message += blame.format("Pod", pod.name, usage, pod.resources.requests["memory"])
        annotations |= {"offending_pod": pod.name, "offending_pod_usage": str(usage)}
    offenders = list(_offenders(resource, pod, stats))
    message += "".join(blame.format("Container", *offender) for offender in offenders)
    annotations["offending_containers"] = ",".join(name for name, _, _ in offenders)
    annotations["offending_containers_usage"] = ",".join(str(usage) for _, usage, _ in offenders)
    return message, FrozenDict(annotations)


def _offenders(
    resource: str, pod: Pod, stats: PodStats
) -> Iterator[tuple[str, Quantity, Quantity]]:
    requests = {each.name: each.requests.amount(resource) for each in pod.all_containers}
    for container in stats.containers:
        usage = _usage(resource, container)
        if usage is not None and container.name in requests and requests[container.name] < usage:
            yield container.name, Quantity.from_value(usage, "BinarySI"), requests[container.name]


def _usage(resource: str, container: ContainerStats) -> int | None:
    if resource == "memory":
        return container.memory.working_set_bytes if container.memory else None
    parts = [part.used_bytes if part else None for part in (container.rootfs, container.logs)]
    if resource != "ephemeral-storage" or None in parts:
        return None
    return sum(filter(None, parts))
