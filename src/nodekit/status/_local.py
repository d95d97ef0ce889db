"""A pod as the node itself sees it."""

from __future__ import annotations

import attrs

from nodekit._pod import Container, Pod
from nodekit._pod.resources import NOTHING
from nodekit.status._container_status import Running
from nodekit.status._pod_status import PodStatus


@attrs.frozen
class LocalPod:
    """A pod and its status, which agree with each other."""

    pod: Pod
    status: PodStatus


def with_status(pod: Pod, status: PodStatus) -> LocalPod:
    """Return a copy of the pod in which all that comes from a status comes from this one."""

    def updated(container: Container) -> Container:
        if (found := status.container(container.name)) is None:
            return attrs.evolve(container, id=None, allocated=NOTHING)
        running_id = found.container_id if isinstance(found.state, Running) else ""
        return attrs.evolve(
            container,
            id=running_id.rpartition("://")[2] or None,
            allocated=found.allocated_resources,
        )

    copy = attrs.evolve(
        pod,
        phase=str(status.phase),
        status_message=status.message or None,
        true_conditions=frozenset(each.type for each in status.conditions if each.holds),
        status_qos_class=status.qos_class,
        containers=map(updated, pod.containers),
        init_containers=map(updated, pod.init_containers),
    )
    return LocalPod(copy, status)
