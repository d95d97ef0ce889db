"""How many CPUs of their own a pod's containers qualify for."""

from __future__ import annotations

from nodekit._pod import Container, ContainerKind, Pod, QoSClass
from nodekit._reason import Reason


def why_shared(pod: Pod, container: Container, *, from_status: bool) -> Reason | None:
    """Return why a container gets no exclusive CPUs under the static policy, if it gets none."""
    if pod.qos_class is not QoSClass.GUARANTEED:
        sentence = "the pod is {qos_class}, not Guaranteed"
        return Reason("not-guaranteed", sentence, qos_class=pod.qos_class)
    if pod.has_pod_level_resources:
        return Reason("pod-level-resources", "the pod sets pod-level resources")
    milli_cpu = _requested_milli_cpu(container, from_status)
    if not milli_cpu:
        return Reason("no-request", "it requests no cpu")
    if milli_cpu % 1000:
        sentence = "request {milli_cpu}m is not a whole number"
        return Reason("fractional-request", sentence, milli_cpu=milli_cpu)
    return None


def container_demand(pod: Pod, container: Container, *, from_status: bool = True) -> int:
    if why_shared(pod, container, from_status=from_status):
        return 0
    return _requested_milli_cpu(container, from_status) // 1000


def pod_demand(pod: Pod, *, from_status: bool) -> int:
    """Return the most exclusive CPUs that the pod's containers hold at any one time."""
    running = most = 0
    for container in pod.all_containers:
        count = container_demand(pod, container, from_status=from_status)
        most = max(most, running + count)
        if container.kind is not ContainerKind.INIT:
            running += count
    return most


def _requested_milli_cpu(container: Container, from_status: bool) -> int:
    # While a resize is pending, a kubelet before 1.36 goes by what it granted, not by the spec.
    granted = container.allocated if from_status else None
    return (granted or container.requests).milli_cpu
