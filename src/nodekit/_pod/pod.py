"""The pod value."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import attrs

from nodekit._errors import expected
from nodekit._pod import totals
from nodekit._pod.container import Container, ContainerKind
from nodekit._pod.defaulting import apply_defaults, round_up_to_milli
from nodekit._pod.qos_class import QoSClass, classify
from nodekit._pod.resources import (
    NOTHING,
    ResourceList,
    Resources,
    as_resource_list,
)
from nodekit._pod.restarting import RestartPolicy
from nodekit._pod.toleration import Toleration
from nodekit._pod.volume import Volume
from nodekit._reason import Reason
from nodekit._support.frozen import FrozenDict

CRITICAL_PRIORITY = 2_000_000_000
UNNAMED = "unnamed"
FINISHED = ("Succeeded", "Failed")

_MIRROR = "kubernetes.io/config.mirror"


def _containers(items: Iterable[Container]) -> tuple[Container, ...]:
    return tuple(items)


def _volumes(items: Iterable[Volume]) -> tuple[Volume, ...]:
    return tuple(items)


def _tolerations(items: Iterable[Toleration]) -> tuple[Toleration, ...]:
    return tuple(items)


def _texts(items: Mapping[str, str]) -> Mapping[str, str]:
    return items if type(items) is FrozenDict else FrozenDict(items)  # Replicas share theirs.


@attrs.frozen(kw_only=True)
class Pod:
    """The parts of a pod that node-level decisions use, with the API server's defaults applied.

    >>> pod = Pod.from_object({
    ...     "metadata": {"name": "web"},
    ...     "spec": {"containers": [{"name": "app", "resources": {"limits": {"cpu": "500m"}}}]},
    ... })
    >>> pod.requests.milli_cpu
    500
    >>> print(f"{pod.qos_class}: {pod.qos_reason}")
    Burstable: container app has no memory limit
    """

    name: str
    """`metadata.name`, or else `generateName`, or else `unnamed`."""
    namespace: str = "default"
    """`metadata.namespace`."""
    declared_uid: str | None = attrs.field(default=None, alias="uid")
    """`metadata.uid`, which a manifest usually lacks."""
    labels: Mapping[str, str] = attrs.field(default=FrozenDict(), converter=_texts)
    """`metadata.labels`."""
    annotations: Mapping[str, str] = attrs.field(default=FrozenDict(), converter=_texts)
    """`metadata.annotations`."""

    containers: tuple[Container, ...] = attrs.field(converter=_containers)
    """The app containers."""
    init_containers: tuple[Container, ...] = attrs.field(default=(), converter=_containers)
    """The init containers and sidecars, in starting order."""
    resources: Resources | None = None
    """The pod-level `spec.resources`."""
    overhead: ResourceList = attrs.field(default=NOTHING, converter=as_resource_list)
    """What its runtime class adds to its containers' needs."""
    volumes: tuple[Volume, ...] = attrs.field(default=(), converter=_volumes)
    """Those of its volumes that may use the node's disk or memory."""
    tolerations: tuple[Toleration, ...] = attrs.field(default=(), converter=_tolerations)
    """`spec.tolerations`."""
    priority: int | None = None
    """`spec.priority`. `from_object` does not derive it from the class name."""
    priority_class_name: str | None = None
    """`spec.priorityClassName`."""
    termination_grace_seconds: int | None = None
    """`spec.terminationGracePeriodSeconds`."""
    node_name: str | None = None
    """The node that it is bound to."""
    restart_policy: RestartPolicy = attrs.field(
        default=RestartPolicy.ALWAYS, converter=RestartPolicy
    )
    """`spec.restartPolicy`."""
    readiness_gates: tuple[str, ...] = ()
    """The types of the conditions that have to hold for it to be ready."""
    host_network: bool = False
    """Whether it shares the node's network."""
    generation: int = 0
    """`metadata.generation`, or 0."""
    is_deleted: bool = False
    """Whether it has a `deletionTimestamp`."""

    phase: str | None = None
    """`status.phase`."""
    status_reason: str | None = None
    """`status.reason`, such as `Evicted`."""
    status_message: str | None = None
    """`status.message`."""
    true_conditions: frozenset[str] = frozenset()
    """The types of the status conditions that hold."""
    status_qos_class: QoSClass | None = attrs.field(
        default=None, converter=attrs.converters.optional(QoSClass)
    )
    """`status.qosClass`, which a manifest lacks."""

    uid: str = attrs.field(init=False, repr=False, eq=False, alias="_uid")
    """The UID that the node uses: the declared one, a mirror pod's static pod's, or else one
    derived from the namespace and name."""
    all_containers: tuple[Container, ...] = attrs.field(init=False, repr=False, eq=False)
    """Init containers and sidecars, then app containers: the order in which they start."""
    container_requests: ResourceList = attrs.field(init=False, repr=False, eq=False)
    """The most that the containers request at any one time."""
    requests: ResourceList = attrs.field(init=False, repr=False, eq=False)
    """The effective requests: pod-level ones over the containers', plus overhead."""
    limits: ResourceList = attrs.field(init=False, repr=False, eq=False)
    """The effective limits. A container without a limit adds nothing to them."""
    qos_class: QoSClass = attrs.field(init=False, repr=False, eq=False)
    """The class in its status if there is one, and otherwise the one that its spec gives."""
    qos_reason: Reason = attrs.field(init=False, repr=False, eq=False)
    """The first fact that settles its class."""

    def __attrs_post_init__(self) -> None:
        given = [*map(_as_init, self.init_containers), *self.containers]
        containers, resources = apply_defaults(given, self.resources)
        overhead = round_up_to_milli(self.overhead)
        pod_level = resources or _NO_RESOURCES
        requests = totals.peak(containers, lambda container: container.requests)
        limits = totals.peak(containers, lambda container: container.limits)
        qos_class, qos_reason = classify(containers, resources, self.status_qos_class)
        settled = {
            "uid": _static_uid(self.annotations)
            or self.declared_uid
            or _derive_uid(self.full_name),
            "all_containers": tuple(containers),
            "containers": tuple(containers[len(self.init_containers) :]),
            "init_containers": tuple(containers[: len(self.init_containers)]),
            "resources": resources,
            "overhead": overhead,
            "container_requests": requests,
            "requests": totals.pod_requests(requests, pod_level.requests, overhead),
            "limits": totals.pod_limits(limits, pod_level.limits, overhead),
            "qos_class": qos_class,
            "qos_reason": qos_reason,
        }
        for name, value in settled.items():
            object.__setattr__(self, name, value)

    @classmethod
    def from_object(cls, source: object) -> Pod:
        """Read a pod from a mapping, or from an object of any Kubernetes client library.

        Keys and attributes may be camelCase or snake_case, and `None` counts as absent.
        A `Pod` is returned as it is.

        Raises:
            ParseError: With every problem found, each under its field path.
        """
        if isinstance(source, Pod):
            return source
        from nodekit._pod.reading import read_pod  # It builds this class, so it imports this file.

        return read_pod(source)

    @property
    def full_name(self) -> str:
        """`namespace/name`."""
        return f"{self.namespace}/{self.name}"

    @property
    def is_anonymous(self) -> bool:
        """Whether it has neither a UID nor a whole name, so that its `uid` may not be its own."""
        return not self.declared_uid and (self.name == UNNAMED or self.name.endswith("-"))

    @property
    def has_pod_level_resources(self) -> bool:
        """Whether `spec.resources` names any request or limit."""
        return self.resources is not None and bool(self.resources.requests or self.resources.limits)

    @property
    def is_static(self) -> bool:
        """Whether the kubelet took the pod from a file or URL, and not from the API server."""
        return self.annotations.get("kubernetes.io/config.source", "api") != "api"

    @property
    def is_critical(self) -> bool:
        """Whether the kubelet never evicts it: a static or mirror pod, or of system priority."""
        return (
            self.is_static
            or _MIRROR in self.annotations
            or (self.priority or 0) >= CRITICAL_PRIORITY
        )

    @property
    def is_finished(self) -> bool:
        """Whether it has ended for good, and so holds no resources."""
        return self.phase in FINISHED

    @property
    def is_resizing(self) -> bool:
        """Whether its spec has changed, and the kubelet has yet to follow."""
        return bool(self.true_conditions & {"PodResizePending", "PodResizeInProgress"}) or any(
            each.allocated and each.allocated != each.requests for each in self.all_containers
        )

    def container(self, name: str | Container) -> Container:
        """Return the container, init container or sidecar of this name."""
        name = name.name if isinstance(name, Container) else name
        for container in self.all_containers:
            if container.name == name:
                return container
        names = ", ".join(container.name for container in self.all_containers)
        raise expected(f"a container of {self.full_name} ({names})", name, code="unknown-container")


_NO_RESOURCES = Resources()


def _as_init(container: Container) -> Container:
    if container.kind is ContainerKind.APP:
        return attrs.evolve(container, kind=ContainerKind.INIT)
    return container


def _static_uid(annotations: Mapping[str, str]) -> str | None:
    """The API server gives a static pod's mirror a UID of its own, which the node never uses."""
    mirrored = annotations.get(_MIRROR)
    return mirrored if mirrored == annotations.get("kubernetes.io/config.hash") else None


def _derive_uid(full_name: str) -> str:
    import hashlib  # Slow to load, and pods from a cluster never need it.

    digits = hashlib.sha256(full_name.encode(errors="replace")).hexdigest()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:32]}"
