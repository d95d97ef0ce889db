"""The conditions that the kubelet sets on a pod."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from nodekit._pod import Container, ContainerKind, Pod
from nodekit._reason import Reason
from nodekit.runtime import InspectedPod
from nodekit.status._container_status import Running, Terminated
from nodekit.status._pod_status import Phase, PodCondition, PodStatus

_COMPLETED = Reason("pod-completed", "the pod has succeeded")
_FAILED = Reason("pod-failed", "the pod has failed")

SCHEDULED = PodCondition("PodScheduled", True, why=Reason("on-node", "the pod is on this node"))


def decide_conditions(
    pod: object, status: object = None, *, phase: Phase | str | None = None
) -> dict[str, PodCondition]:
    """Return `Initialized`, `Ready` and `ContainersReady` by type, without transition times.

    Args:
        status: Holds the container statuses and the readiness gates' conditions. By default,
            the pod's own.
        phase: Replaces the phase of that status.
    """
    spec = Pod.from_object(pod)
    given = PodStatus.from_object(pod if status is None else status)
    if phase is not None:
        given = attrs.evolve(given, phase=phase)
    containers_ready = _containers_ready(spec, given)
    conditions = _initialized(spec, given), _ready(spec, given, containers_ready), containers_ready
    return {condition.type: condition for condition in conditions}


def ready_to_start_containers(pod: Pod, inspected: InspectedPod) -> PodCondition:
    """It holds while the kubelet would not make a new sandbox."""
    sandboxes = inspected.sandboxes
    if not sandboxes or not sandboxes[0].ready:
        why = Reason("no-ready-sandbox", "the pod has no sandbox, or its newest is not ready")
    elif any(sandbox.ready for sandbox in sandboxes[1:]):
        why = Reason("several-sandboxes", "the pod has more than one ready sandbox")
    elif not (pod.host_network or sandboxes[0].ips or inspected.ips):
        why = Reason("no-address", "the pod's sandbox has no IP address")
    else:
        why = Reason("sandbox-ready", "the pod's sandbox is ready")
    return PodCondition("PodReadyToStartContainers", why.code == "sandbox-ready", why=why)


def _initialized(pod: Pod, status: PodStatus) -> PodCondition:
    name = "Initialized"
    unknown = _without_status(pod.init_containers, status)
    if status.phase is Phase.SUCCEEDED and not unknown:
        return PodCondition(name, True, reason="PodCompleted", why=_COMPLETED)
    incomplete = [
        each.name
        for each in pod.init_containers
        if (found := status.container(each.name))
        and not (found.started if each.kind is ContainerKind.SIDECAR else found.ready)
    ]
    if not unknown and not incomplete:
        why = Reason("init-complete", "no init container is left to wait for")
        return PodCondition(name, True, why=why)
    for app in pod.containers:
        if (found := status.container(app.name)) and isinstance(found.state, Running | Terminated):
            why = Reason("app-has-run", "app container {container} has run", container=app.name)
            return PodCondition(name, True, why=why)
    why = Reason("init-incomplete", "waiting for {containers}", containers=unknown + incomplete)
    message = _report(unknown=unknown, incomplete=incomplete)
    return PodCondition(name, False, reason="ContainersNotInitialized", message=message, why=why)


def _containers_ready(pod: Pod, status: PodStatus) -> PodCondition:
    name = "ContainersReady"
    serving = [each for each in pod.all_containers if each.kind is not ContainerKind.INIT]
    unknown = _without_status(serving, status)
    if status.phase is Phase.SUCCEEDED and not unknown:
        return PodCondition(name, False, reason="PodCompleted", why=_COMPLETED)
    if status.phase is Phase.FAILED:
        return PodCondition(name, False, reason="PodFailed", why=_FAILED)
    unready = [
        each.name for each in serving if (found := status.container(each.name)) and not found.ready
    ]
    if not unknown and not unready:
        why = Reason("containers-ready", "every app container and sidecar is ready")
        return PodCondition(name, True, why=why)
    why = Reason("containers-unready", "not ready: {containers}", containers=unknown + unready)
    message = _report(unknown=unknown, unready=unready)
    return PodCondition(name, False, reason="ContainersNotReady", message=message, why=why)


def _ready(pod: Pod, status: PodStatus, containers_ready: PodCondition) -> PodCondition:
    closed = [
        (gate, found)
        for gate in pod.readiness_gates
        if not ((found := status.condition(gate)) and found.holds)
    ]
    if not containers_ready.holds or not closed:
        return attrs.evolve(containers_ready, type="Ready")
    message = ", ".join(
        f'the status of pod readiness gate "{gate}" is not "True", but {found.status}'
        if found
        else f'corresponding condition of pod readiness gate "{gate}" does not exist.'
        for gate, found in closed
    )
    gates = [gate for gate, _ in closed]
    why = Reason("readiness-gates", "readiness gates do not hold: {gates}", gates=gates)
    return PodCondition("Ready", False, reason="ReadinessGatesNotReady", message=message, why=why)


def _without_status(containers: Sequence[Container], status: PodStatus) -> list[str]:
    return [each.name for each in containers if status.container(each.name) is None]


def _report(**groups: list[str]) -> str:
    return ", ".join(
        f"containers with {word} status: [{' '.join(names)}]"
        for word, names in groups.items()
        if names
    )
