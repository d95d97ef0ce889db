"""What a pod's containers need together."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nodekit._pod.container import Container, ContainerKind
from nodekit._pod.resources import NOTHING, ResourceList


def peak(
    containers: Sequence[Container], amounts: Callable[[Container], ResourceList]
) -> ResourceList:
    """Return, for each resource, the most that is needed at any moment of the pod's life.

    `containers` is in starting order. An init container runs beside the sidecars that
    started before it, and the app containers run beside all of them.
    """
    apps = sidecars = NOTHING
    init_phases = []
    for container in containers:
        own = amounts(container)
        if container.kind is ContainerKind.APP:
            apps = apps + own if apps else own
        elif container.kind is ContainerKind.SIDECAR:
            sidecars += own
        else:
            init_phases.append(own + sidecars)
    if not sidecars and not init_phases:
        return apps
    most = dict(apps + sidecars)
    for phase in init_phases:
        most.update({name: q for name, q in phase.items() if name not in most or q > most[name]})
    return ResourceList(most)


def pod_requests(
    containers: ResourceList, pod_level: ResourceList, overhead: ResourceList
) -> ResourceList:
    if not pod_level and not overhead:
        return containers
    return ResourceList({**containers, **pod_level}) + overhead


def pod_limits(
    containers: ResourceList, pod_level: ResourceList, overhead: ResourceList
) -> ResourceList:
    if not pod_level and not overhead:
        return containers
    limits = ResourceList({**containers, **pod_level})
    # Overhead must not turn "no limit" into a small one.
    return limits + {name: amount for name, amount in overhead.items() if limits.get(name)}
