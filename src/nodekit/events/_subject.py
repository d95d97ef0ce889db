"""The object that an event is about."""

from __future__ import annotations

import attrs

from nodekit._errors import printable
from nodekit._pod import Container, ContainerKind, Pod
from nodekit.events import _wire
from nodekit.events._fields import settle


@attrs.frozen(kw_only=True)
class Subject:
    """An Event's `involvedObject`. `kubectl describe` finds events by kind, name and UID."""

    kind: str
    name: str
    namespace: str = ""
    """Empty for an object that has none. Its events go in `default`."""
    uid: str = ""
    api_version: str = "v1"
    field_path: str = ""

    def __attrs_post_init__(self) -> None:
        settle(
            self,
            kind=_wire.filled,
            name=_wire.filled,
            namespace=_wire.namespace,
            uid=_wire.text,
            api_version=_wire.text,
            field_path=_wire.text,
        )

    @classmethod
    def pod(cls, pod: object, *, container: str | Container | None = None) -> Subject:
        """Refer to a pod, in any form that `Pod.from_object` reads, or to one of its containers."""
        pod, path = Pod.from_object(pod), ""
        if container is not None:
            found = pod.container(container)
            field = "containers" if found.kind is ContainerKind.APP else "initContainers"
            path = f"spec.{field}{{{found.name}}}"
        # A UID that nodekit derived would match no object on the server.
        uid = pod.uid if pod.declared_uid else ""
        return cls(kind="Pod", name=pod.name, namespace=pod.namespace, uid=uid, field_path=path)

    @classmethod
    def node(cls, name: str) -> Subject:
        """Refer to a node as the kubelet does, with its name for a UID."""
        return cls(kind="Node", name=name, uid=name)

    def __str__(self) -> str:
        name = f"{self.namespace}/{self.name}" if self.namespace else self.name
        return printable(f"{self.kind} {name} {self.field_path}".rstrip())

    def to_dict(self) -> dict[str, str]:
        """Return it as the API spells it."""
        fields = {
            "apiVersion": self.api_version,
            "kind": self.kind,
            "namespace": self.namespace,
            "name": self.name,
            "uid": self.uid,
            "fieldPath": self.field_path,
        }
        return {name: value for name, value in fields.items() if value}
