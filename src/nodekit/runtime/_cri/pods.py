"""From the runtime's messages to listings, statuses and events."""

from __future__ import annotations

import ipaddress
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta, timezone

from nodekit.runtime._cri.schema import Message
from nodekit.runtime._cri.values import RuntimeEvent
from nodekit.runtime._values import (
    InspectedContainer,
    InspectedPod,
    InspectedSandbox,
    ListedContainer,
    ListedPod,
    State,
)

POD_UID = "io.kubernetes.pod.uid"
_POD_NAMESPACE = "io.kubernetes.pod.namespace"
_POD_NAME = "io.kubernetes.pod.name"
_CONTAINER_NAME = "io.kubernetes.container.name"
_RESTART_COUNT = "io.kubernetes.container.restartCount"

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_SANDBOX_READY = 0
_STATES = {0: State.CREATED, 1: State.RUNNING, 2: State.EXITED}
_EVENTS = {0: "created", 1: "started", 2: "stopped", 3: "deleted"}


def to_time(nanos: int) -> datetime | None:
    # "Never" is 0, or negative where the runtime converted Go's zero time.
    return _EPOCH + timedelta(microseconds=nanos // 1000) if nanos > 0 else None


def state_of(container: Message) -> State:
    return _STATES.get(container.state, State.UNKNOWN)


def name_of(container: Message) -> str:
    return str(container.labels.get(_CONTAINER_NAME) or container.metadata.name)


def newest_first(messages: Iterable[Message]) -> list[Message]:
    return sorted(messages, key=lambda each: (-each.created_at, each.id))


def to_listing(sandboxes: Iterable[Message], containers: Iterable[Message]) -> list[ListedPod]:
    """Group by pod. Runtimes list in a random order, so everything is sorted."""
    names: dict[str, tuple[str, str]] = {}
    owners: dict[str, str] = {}
    sandboxes_of: dict[str, list[ListedContainer]] = defaultdict(list)
    containers_of: dict[str, list[ListedContainer]] = defaultdict(list)
    for sandbox in sorted(sandboxes, key=lambda each: each.id):
        if uid := sandbox.metadata.uid:
            owners[sandbox.id] = uid
            names.setdefault(uid, (sandbox.metadata.namespace, sandbox.metadata.name))
            state = State.RUNNING if sandbox.state == _SANDBOX_READY else State.EXITED
            sandboxes_of[uid].append(ListedContainer(sandbox.id, state))
    for container in sorted(containers, key=lambda each: each.id):
        labels = container.labels
        # A dead container can lose its labels, and still belongs to its sandbox's pod.
        if uid := labels.get(POD_UID) or owners.get(container.pod_sandbox_id):
            if uid not in names:
                names[uid] = labels.get(_POD_NAMESPACE, ""), labels.get(_POD_NAME, "")
            listed = ListedContainer(container.id, state_of(container), name_of(container))
            containers_of[uid].append(listed)
    return [
        ListedPod(uid, tuple(containers_of[uid]), tuple(sandboxes_of[uid]), *names[uid])
        for uid in sorted(names)
    ]


def to_inventory(sandboxes: Iterable[Message], containers: Iterable[Message]) -> list[InspectedPod]:
    """Group by pod, leaving nothing out: what belongs to none goes under the UID ""."""
    names: dict[str, tuple[str, str]] = {}
    owners: dict[str, str] = {}
    sandboxes_of: dict[str, list[InspectedSandbox]] = defaultdict(list)
    containers_of: dict[str, list[InspectedContainer]] = defaultdict(list)
    for sandbox in newest_first(sandboxes):
        uid = owners[sandbox.id] = sandbox.metadata.uid
        names.setdefault(uid, (sandbox.metadata.namespace, sandbox.metadata.name))
        sandboxes_of[uid].append(_listed_sandbox(sandbox))
    for container in newest_first(containers):
        labels = container.labels
        uid = labels.get(POD_UID) or owners.get(container.pod_sandbox_id, "")
        names.setdefault(uid, (labels.get(_POD_NAMESPACE, ""), labels.get(_POD_NAME, "")))
        containers_of[uid].append(_listed_container(container))
    return [
        InspectedPod(
            uid=uid,
            namespace=namespace if uid else "",
            name=name if uid else "",
            sandboxes=tuple(sandboxes_of[uid]),
            containers=tuple(containers_of[uid]),
        )
        for uid, (namespace, name) in sorted(names.items())
    ]


def _listed_sandbox(sandbox: Message, ips: tuple[str, ...] = ()) -> InspectedSandbox:
    return InspectedSandbox(
        id=sandbox.id,
        ready=sandbox.state == _SANDBOX_READY,
        attempt=sandbox.metadata.attempt,
        created_at=to_time(sandbox.created_at),
        ips=ips,
    )


def _listed_container(container: Message) -> InspectedContainer:
    return InspectedContainer(
        id=container.id,
        name=name_of(container),
        state=state_of(container),
        sandbox_id=container.pod_sandbox_id,
        restart_count=container.metadata.attempt,
        created_at=to_time(container.created_at),
        image=container.image.image,
        image_ref=container.image_ref,
        image_id=container.image_id,
    )


def to_sandbox(status: Message) -> InspectedSandbox:
    return _listed_sandbox(status, _ips(status.network))


def _ips(network: Message) -> tuple[str, ...]:
    """As for the kubelet, one malformed address voids them all."""
    ips = [network.ip] if network.ip else []
    ips += (each.ip for each in network.additional_ips)
    try:
        for ip in ips:
            ipaddress.ip_address(ip)
    except ValueError:
        return ()
    return tuple(ips)


def to_container(
    status: Message, *, runtime: str, sandbox_id: str, last_words: str
) -> InspectedContainer:
    state = state_of(status)
    exited = state is State.EXITED
    return InspectedContainer(
        id=status.id,
        name=name_of(status),
        state=state,
        runtime=runtime,
        sandbox_id=sandbox_id,
        restart_count=_restart_count(status),
        created_at=to_time(status.created_at),
        started_at=None if state is State.CREATED else to_time(status.started_at),
        finished_at=to_time(status.finished_at) if exited else None,
        exit_code=status.exit_code if exited else None,
        reason=status.reason if exited else "",
        message=": ".join(filter(None, (status.message, last_words))) if exited else "",
        image=status.image.image,
        image_ref=status.image_ref,
        image_id=status.image_id,
        mounted_images=tuple(filter(None, (mount.image.image for mount in status.mounts))),
        log_path=status.log_path,
    )


def _restart_count(status: Message) -> int:
    try:
        return int(status.annotations.get(_RESTART_COUNT, ""))
    except ValueError:
        return int(status.metadata.attempt)


def to_event(event: Message) -> RuntimeEvent:
    return RuntimeEvent(
        id=event.container_id,
        kind=_EVENTS.get(event.container_event_type, "unknown"),
        pod_uid=event.pod_sandbox_status.metadata.uid,
        time=to_time(event.created_at),
    )
