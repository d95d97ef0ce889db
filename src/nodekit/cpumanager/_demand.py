"""How many CPUs of their own a pod's containers qualify for."""

from __future__ import annotations

from nodekit._pod import Container, ContainerKind, Pod, QoSClass
from nodekit._reason import Reason


def why_shared(pod: Pod, container: Container) -> Reason | None:
    """Return why a container gets no exclusive CPUs under the static policy, if it gets none."""
    if pod.qos_class is not QoSClass.GUARANTEED:
        sentence = "the pod is {qos_class}, not Guaranteed"
        return Reason("not-guaranteed", sentence, qos_class=pod.qos_class)
    if pod.has_pod_level_resources:
        return Reason("pod-level-resources", "the pod sets pod-level resources")
    milli_cpu = _requested_milli_cpu(container)
    if not milli_cpu:
        return Reason("no-request", "it requests no cpu")
    if milli_cpu % 1000:
        sentence = "request {milli_cpu}m is not a whole number"
        return Reason("fractional-request", sentence, milli_cpu=milli_cpu)
    return None


def container_demand(pod: Pod, container: Container) -> int:
    return 0 if why_shared(pod, container) else _requested_milli_cpu(container) // 1000


def pod_demand(pod: Pod) -> int:
    """Return the most exclusive CPUs that the pod's containers hold at any one time."""
    running = most = 0
    for container in pod.all_containers:
        count = container_demand(pod, container)
        most = max(most, running + count)
        if container.kind is not ContainerKind.INIT:
            running += count
    return most


def _requested_milli_cpu(container: Container) -> int:
    # While a resize is pending, the kubelet goes by what it granted and not by the spec.
    return (container.allocated or container.requests).milli_cpu
