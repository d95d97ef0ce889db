"""One container of a pod."""

from __future__ import annotations

import attrs

from nodekit._pod.resources import (
    NOTHING,
    ResourceList,
    as_resource_list,
    read_requests_and_limits,
)
from nodekit._support import scalars
from nodekit._support.choice import Choice
from nodekit._support.fields import Fields


class ContainerKind(Choice):
    """When a container runs. A sidecar is an init container with `restartPolicy: Always`."""

    APP = "app"
    INIT = "init"
    SIDECAR = "sidecar"


@attrs.frozen
class Container:
    """A container's name and resources. Inside a `Pod`, they have had their defaults applied."""

    name: str
    requests: ResourceList = attrs.field(default=NOTHING, converter=as_resource_list, kw_only=True)
    limits: ResourceList = attrs.field(default=NOTHING, converter=as_resource_list, kw_only=True)
    kind: ContainerKind = attrs.field(
        default=ContainerKind.APP, converter=ContainerKind, kw_only=True
    )


def read_container(fields: Fields, *, init: bool) -> Container:
    fields.require("name", "the container's name")
    requests, limits = read_requests_and_limits(fields.child("resources"))
    kind = ContainerKind.APP
    if init:
        restarts = fields.get("restartPolicy", scalars.text) == "Always"
        kind = ContainerKind.SIDECAR if restarts else ContainerKind.INIT
    name = fields.get("name", scalars.text, "")
    return Container(name, requests=requests, limits=limits, kind=kind)
