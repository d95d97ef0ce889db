"""A pod's whole status, from an inspection."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

import attrs

from nodekit._errors import expected
from nodekit._pod import Pod
from nodekit._support.arguments import settings_or
from nodekit._support.frozen import FrozenDict
from nodekit.runtime import InspectedPod
from nodekit.status._conditions import SCHEDULED, decide_conditions, ready_to_start_containers
from nodekit.status._container_status import ContainerStatus, Waiting
from nodekit.status._containers import Evidence
from nodekit.status._history import KUBELET_CONDITIONS, keep_terminal_phase, keep_times
from nodekit.status._phase import decide_phase
from nodekit.status._pod_status import PodCondition, PodStatus
from nodekit.status._settings import DEFAULTS, Settings
from nodekit.status._wire import api_time


def build_status(
    pod: object,
    inspected: InspectedPod,
    previous: object = None,
    *,
    wall_time: datetime | str | float,
    started: Iterable[str] = (),
    ready: Iterable[str] = (),
    waiting: Mapping[str, Waiting] = FrozenDict(),
    reported: object = None,
    terminal: bool = False,
    host_ips: Iterable[str] = (),
    settings: Settings | None = None,
) -> PodStatus:
    """Return the status that the kubelet would give a pod.

    Args:
        inspected: What the runtime holds of the pod; `InspectedPod(uid=...)` if it holds nothing.
        previous: The last status. By default, the one that the pod came with.
        wall_time: The time of day, for the start time and for conditions that change.
        started: The containers whose startup probe has passed.
        ready: The containers whose readiness probe passes.
        waiting: Why containers could not be started, by name.
        reported: A kubelet's own status of the pod. It adds to those three, for the runs that
            it knows of.
        terminal: The pod has been stopped for good, so nothing restarts.
        host_ips: The node's addresses, the primary one first.
        settings: Which restart rules the kubelet knows.
    """
    settings = settings_or(DEFAULTS, settings)
    spec, own = Pod.from_object(pod), PodStatus.from_object(pod)
    old = own if previous is None else PodStatus.from_object(previous)
    _check_inspection(spec, inspected)
    theirs = [] if reported is None else _of_current_runs(reported, inspected)
    evidence = Evidence(
        pod=spec,
        inspected=inspected,
        previous=old,
        started={spec.container(name).name for name in _texts(started)}
        | {each.name for each in theirs if each.started},
        ready={spec.container(name).name for name in _texts(ready)}
        | {each.name for each in theirs if each.ready},
        waiting={each.name: each.state for each in theirs if isinstance(each.state, Waiting)}
        | {spec.container(name).name: state for name, state in waiting.items()},
        settings=settings,
    )
    node_ips = _texts(host_ips) or old.host_ips
    status = PodStatus(
        init_container_statuses=map(evidence.status_of, spec.init_containers),
        container_statuses=sorted(map(evidence.status_of, spec.containers), key=lambda s: s.name),
        conditions=_others_conditions(own, old),
        host_ips=node_ips,
        pod_ips=_pod_ips(spec, inspected, old, node_ips),
        qos_class=spec.qos_class,
        observed_generation=spec.generation,
    )
    decision = decide_phase(
        spec,
        status,
        terminal=terminal,
        has_initialized=_has_initialized(spec, inspected),
        settings=settings,
    )
    status = attrs.evolve(status, phase=decision.phase, why=decision.reason)
    if status.phase is old.phase:
        status = attrs.evolve(status, reason=old.reason, message=old.message)
    status = keep_terminal_phase(keep_terminal_phase(status, own), old)
    decided = [
        attrs.evolve(condition, observed_generation=spec.generation)
        for condition in (
            ready_to_start_containers(spec, inspected),
            *decide_conditions(spec, status).values(),
            SCHEDULED,
        )
    ]
    status = attrs.evolve(status, conditions=[*status.conditions, *decided])
    return keep_times(status, old, api_time(wall_time))


def _check_inspection(pod: Pod, inspected: object) -> None:
    # A failed inspection leaves `None`. Read as an empty pod, it could end a live one for good.
    if not isinstance(inspected, InspectedPod):
        hint = "pass InspectedPod(uid=...) for a pod that the runtime does not hold"
        raise expected(f"an InspectedPod ({hint})", inspected).within("inspected")
    # A UID that nodekit made up says nothing of what the runtime calls the pod.
    if pod.declared_uid and inspected.uid != pod.uid:
        raise expected(f"the pod's UID, {pod.uid!r}", inspected.uid).within("inspected", "uid")


def _of_current_runs(reported: object, inspected: InspectedPod) -> list[ContainerStatus]:
    """That an earlier run was ready says nothing of its replacement."""
    status = PodStatus.from_object(reported)
    newest = {run.name: run.id for run in reversed(inspected.containers)}
    return [
        each
        for each in status.init_container_statuses + status.container_statuses
        if newest.get(each.name) in (None, each.container_id.rpartition("://")[2])
    ]


def _texts(items: Iterable[str]) -> tuple[str, ...]:
    return (items,) if isinstance(items, str) else tuple(items)


def _others_conditions(own: PodStatus, old: PodStatus) -> Iterable[PodCondition]:
    kept = {each.type: each for each in own.conditions if each.type not in KUBELET_CONDITIONS}
    # An eviction sets this one on the node, where the pod's own copy may not show it yet.
    if disruption := old.condition("DisruptionTarget"):
        kept[disruption.type] = disruption
    return kept.values()


def _has_initialized(pod: Pod, inspected: InspectedPod) -> bool:
    apps = {each.name for each in pod.containers}
    current = {"", *(sandbox.id for sandbox in inspected.sandboxes[:1])}
    return any(run.name in apps and run.sandbox_id in current for run in inspected.containers)


def _pod_ips(
    pod: Pod, inspected: InspectedPod, old: PodStatus, node_ips: Sequence[str]
) -> Sequence[str]:
    """Return at most one address of each family, with the node's primary family first."""
    if not inspected.ips:
        if pod.host_network:
            return node_ips
        # A stopped sandbox has given its address back, but the pod goes on showing it.
        return () if any(sandbox.ready for sandbox in inspected.sandboxes) else old.pod_ips
    first_of_family = {":" in ip: ip for ip in reversed(inspected.ips)}
    primary = bool(node_ips) and ":" in node_ips[0]
    return [first_of_family[v6] for v6 in (primary, not primary) if v6 in first_of_family]
