"""The resource defaults that the API server fills in. Applying them twice changes nothing."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from nodekit._pod.container import Container
from nodekit._pod.resources import HUGEPAGES, ResourceList, Resources
from nodekit._pod.totals import peak
from nodekit._quantity import Quantity


def apply_defaults(
    containers: Sequence[Container], pod_level: Resources | None
) -> tuple[list[Container], Resources | None]:
    """Return the containers and the pod-level resources as the API server would store them."""
    containers = [_request_each_limit(container) for container in containers]
    if pod_level and (pod_level.requests or pod_level.limits):
        pod_level = _complete_pod_level(pod_level, containers)
    # Rounding comes last: the pod level above is summed from the exact amounts.
    return [_round_container(container) for container in containers], pod_level


def round_up_to_milli(amounts: ResourceList) -> ResourceList:
    rounded = {
        name: Quantity.from_milli(amount.milli_value, amount.format)
        for name, amount in amounts.items()
        if amount.nanos % 10**6
    }
    return ResourceList({**amounts, **rounded}) if rounded else amounts


def _request_each_limit(container: Container) -> Container:
    if container.limits.keys() <= container.requests.keys():
        return container
    return attrs.evolve(container, requests={**container.limits, **container.requests})


def _complete_pod_level(pod_level: Resources, containers: Sequence[Container]) -> Resources:
    hugepages = {
        name: amount
        for name, amount in peak(containers, lambda container: container.limits).items()
        if name.startswith(HUGEPAGES) and name not in pod_level.requests
    }
    limits = ResourceList({**hugepages, **pod_level.limits})
    requests = pod_level.requests
    if limits:
        needed = peak(containers, lambda container: container.requests)
        from_containers = {name: needed[name] for name in ("cpu", "memory") if name in needed}
        requests = ResourceList({**limits, **from_containers, **requests})
    return Resources(requests=round_up_to_milli(requests), limits=round_up_to_milli(limits))


def _round_container(container: Container) -> Container:
    requests, limits = round_up_to_milli(container.requests), round_up_to_milli(container.limits)
    if requests is container.requests and limits is container.limits:
        return container
    return attrs.evolve(container, requests=requests, limits=limits)
