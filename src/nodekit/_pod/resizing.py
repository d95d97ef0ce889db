"""A pod as the kubelet still has it, while a resize waits."""

from __future__ import annotations

import attrs

from nodekit._pod.container import Container
from nodekit._pod.pod import Pod


def as_allocated(pod: Pod) -> Pod:
    """Put what the status says is allocated in the place of what the spec asks for."""
    if not pod.is_resizing:
        return pod
    is_pending = "PodResizePending" in pod.true_conditions

    def allocated(container: Container) -> Container:
        requests = container.allocated or container.requests
        if requests == container.requests and not is_pending:
            return container
        # The status has no allocated limits, but until a resize is granted they are those in use.
        limits = container.running_limits
        return attrs.evolve(
            container, requests=requests, limits=container.limits if limits is None else limits
        )

    return attrs.evolve(
        pod,
        containers=map(allocated, pod.containers),
        init_containers=map(allocated, pod.init_containers),
    )
