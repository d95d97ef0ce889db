"""One container of a pod."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from nodekit._errors import ParseError
from nodekit._pod.resources import (
    NOTHING,
    ResourceList,
    as_resource_list,
    read_requests_and_limits,
    read_resource_list,
)
from nodekit._support import scalars
from nodekit._support.choice import Choice
from nodekit._support.fields import Fields


class ContainerKind(Choice):
    """When a container runs. A sidecar is an init container with `restartPolicy: Always`."""

    APP = "app"
    INIT = "init"
    SIDECAR = "sidecar"


class _RestartPolicy(Choice):
    ALWAYS = "Always"
    ON_FAILURE = "OnFailure"
    NEVER = "Never"


@attrs.frozen
class Container:
    """A container's name and resources. Inside a `Pod`, they have had their defaults applied."""

    name: str
    requests: ResourceList = attrs.field(default=NOTHING, converter=as_resource_list, kw_only=True)
    limits: ResourceList = attrs.field(default=NOTHING, converter=as_resource_list, kw_only=True)
    kind: ContainerKind = attrs.field(
        default=ContainerKind.APP, converter=ContainerKind, kw_only=True
    )
    allocated: ResourceList = attrs.field(default=NOTHING, converter=as_resource_list, kw_only=True)
    """The requests that the kubelet has granted, from the status. A resize can lag the spec."""
    id: str | None = attrs.field(default=None, kw_only=True)
    """The runtime's id for it while it runs, from the status, without the runtime's prefix."""


def read_container(fields: Fields, statuses: Mapping[str, Fields], *, init: bool) -> Container:
    fields.require("name", "the container's name")
    requests, limits = read_requests_and_limits(fields.child("resources"))
    for misplaced in ("requests", "limits"):
        if fields.raw(misplaced) is not None:
            error = ParseError("belongs under `resources`; indent it", code="unknown-field")
            fields.report(misplaced, error)
    kind = ContainerKind.APP
    if init:
        restarts = fields.get("restartPolicy", _RestartPolicy) is _RestartPolicy.ALWAYS
        kind = ContainerKind.SIDECAR if restarts else ContainerKind.INIT
    name = fields.get("name", scalars.text, "")
    if (status := statuses.get(name)) is None:
        return Container(name, requests=requests, limits=limits, kind=kind)
    state = status.child("state")
    is_stopped = state.raw("terminated") is not None or state.raw("waiting") is not None
    return Container(
        name,
        requests=requests,
        limits=limits,
        kind=kind,
        allocated=read_resource_list(status, "allocatedResources"),
        id=None
        if is_stopped
        else status.get("containerID", scalars.text, "").rpartition("://")[2] or None,
    )
