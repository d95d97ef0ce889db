"""One extended resource: its devices, and whether its provider still vouches for them."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping
from typing import Any

import attrs

from nodekit._errors import describe_error, expected, printable
from nodekit._reason import Reason
from nodekit.devices._device import Device

_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_NAME = re.compile(rf"{_LABEL}(?:\.{_LABEL})*/[A-Za-z0-9](?:[-A-Za-z0-9_.]{{0,61}}[A-Za-z0-9])?")
_MAX_DOMAIN = 253 - len("requests.")  # The name must still be valid in a quota.


def resource_name(name: object) -> str:
    if (
        not isinstance(name, str)
        or len(name.partition("/")[0]) > _MAX_DOMAIN
        or not _NAME.fullmatch(name)
        or "kubernetes.io/" in name
        or name.startswith("requests.")
    ):
        what = "a resource name such as 'example.com/gpu', outside kubernetes.io"
        raise expected(what, name, code="bad-resource-name")
    return name


@attrs.frozen(kw_only=True)
class ResourceStatus:
    """What a node has of one resource."""

    name: str
    capacity: int
    """All its devices."""
    allocatable: int
    """The healthy ones, in use or not."""
    free: int
    """The healthy ones that no pod holds."""
    unhealthy: tuple[str, ...]
    reason: Reason
    """The provider's state: `registered`, `restored`, `provider-failed` or `provider-missing`."""
    error: BaseException | None = attrs.field(default=None, eq=False)
    """What the provider raised, if it failed in this process."""

    def __str__(self) -> str:
        counts = f"capacity {self.capacity}, allocatable {self.allocatable}, free {self.free}"
        return f"{self.name}: {counts}; {self.reason}"

    def to_dict(self) -> dict[str, Any]:
        """Return it as plain data, ready for JSON."""
        fields = attrs.asdict(self, recurse=False, filter=lambda field, _: field.name != "error")
        return fields | {"unhealthy": list(self.unhealthy), "reason": self.reason.to_dict()}


@attrs.frozen
class Resource:
    devices: Mapping[str, Device]
    expires: float = math.inf
    """When its devices are dropped, unless the provider registers again first."""
    cause: str | None = None
    error: BaseException | None = None

    def at(self, now: float) -> Resource:
        return attrs.evolve(self, devices={}, expires=-math.inf) if now >= self.expires else self

    def failed(self, cause: str | BaseException, *, expires: float) -> Resource:
        """Further failures do not put off the expiry, or a crash loop would keep it for ever."""
        devices = {id: attrs.evolve(each, healthy=False) for id, each in self.devices.items()}
        error = cause if isinstance(cause, BaseException) else None
        return Resource(devices, min(self.expires, expires), _describe(cause), error)

    def free(self, held: Collection[str]) -> list[Device]:
        return [each for each in self.devices.values() if each.healthy and each.id not in held]

    @property
    def reason(self) -> Reason:
        if self.cause is not None:
            return Reason("provider-failed", "its provider failed: {cause}", cause=self.cause)
        if self.expires == math.inf:
            return Reason("registered", "its provider is registered")
        if self.expires == -math.inf:
            return Reason("provider-missing", "its provider did not register again in time")
        return Reason("restored", "as saved, until its provider registers again")

    def status(self, name: str, held: Collection[str]) -> ResourceStatus:
        return ResourceStatus(
            name=name,
            capacity=len(self.devices),
            allocatable=len(self.free(())),
            free=len(self.free(held)),
            unhealthy=tuple(id for id, each in self.devices.items() if not each.healthy),
            reason=self.reason,
            error=self.error,
        )


def _describe(cause: str | BaseException) -> str:
    """One printable line. For an exception, it has the chain of what it was raised from."""
    chain: list[str | BaseException] = [cause]
    while (deeper := getattr(chain[-1], "__cause__", None)) is not None and deeper not in chain:
        chain.append(deeper)
    text = ", caused by ".join(
        each if isinstance(each, str) else describe_error(each) for each in chain
    )
    return printable(text)
