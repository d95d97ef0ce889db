"""How much of a node is left for pods."""

from __future__ import annotations

from typing import Any

import attrs

from nodekit._errors import ParseError, raise_problems
from nodekit._pod.resources import HUGEPAGES, ZERO, ResourceList
from nodekit._quantity import Quantity
from nodekit._support.arguments import settings_or
from nodekit._thresholds import Signal
from nodekit.qos._machine import Machine
from nodekit.qos._settings import DEFAULTS, Settings

_HELD_BACK_FOR = {Signal.MEMORY: "memory", Signal.NODEFS: "ephemeral-storage"}


@attrs.frozen(kw_only=True)
class Allocatable:
    """A node's `status.capacity` and `status.allocatable`, and what lies between them."""

    capacity: ResourceList
    """All that the machine has."""
    reserved: ResourceList
    """What is kept for the system and for Kubernetes' daemons."""
    eviction_margin: ResourceList
    """What the hard eviction thresholds keep free."""
    allocatable: ResourceList
    """Capacity less the two above. Memory also loses what is set aside as huge pages."""

    def __str__(self) -> str:
        return ", ".join(
            f"{name} {q} of {self.capacity[name]}" for name, q in self.allocatable.items()
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the four lists, ready for JSON."""
        return {name: part.to_dict() for name, part in attrs.asdict(self, recurse=False).items()}


def node_allocatable(machine: Machine, *, settings: Settings | None = None) -> Allocatable:
    """Return what a kubelet would advertise for this machine.

    >>> node = node_allocatable(Machine(num_cpus=4, memory_bytes="8Gi"))
    >>> node.allocatable.to_dict()
    {'cpu': '4', 'memory': '8092Mi', 'pods': '110'}

    Raises:
        ParseError: With the code `reservation-exceeds-capacity`. The kubelet would not start.
    """
    settings = settings_or(DEFAULTS, settings)
    capacity = _capacity(machine, settings)
    margin = ResourceList(
        {
            resource: threshold.amount(capacity[resource].value)
            for threshold in settings.thresholds
            if threshold.is_hard
            and (resource := _HELD_BACK_FOR.get(threshold.signal, "")) in capacity
        }
    )
    withheld = settings.reserved + margin
    left = {name: total - withheld.amount(name) for name, total in capacity.items()}
    raise_problems(
        [
            ParseError(
                f"reservations and hard eviction thresholds take {withheld[name]} of {name}, "
                f"but the machine has {capacity[name]}; lower them, or check the units",
                code="reservation-exceeds-capacity",
            )
            for name, amount in left.items()
            if amount < ZERO
        ]
    )
    left["memory"] = max(left["memory"] - sum(capacity.hugepage_bytes.values()), ZERO)
    return Allocatable(
        capacity=capacity,
        reserved=settings.reserved,
        eviction_margin=margin,
        allocatable=ResourceList(left),
    )


def unreserved_memory(machine: Machine, settings: Settings) -> int:
    """Return the bytes that reservations leave. Eviction thresholds and huge pages stay in."""
    return max((machine.memory_bytes - settings.reserved.amount("memory")).value, 0)


def _capacity(machine: Machine, settings: Settings) -> ResourceList:
    def size(count: int) -> Quantity:
        return Quantity.from_value(count, "BinarySI")

    capacity = {"cpu": Quantity.from_value(machine.num_cpus), "memory": size(machine.memory_bytes)}
    for page, pages in sorted(machine.hugepages.items()):
        capacity[f"{HUGEPAGES}{size(page)}"] = size(page * pages)
    if settings.local_storage_isolation and machine.storage_bytes is not None:
        capacity["ephemeral-storage"] = size(machine.storage_bytes)
    pods = settings.max_pods
    if settings.pods_per_core > 0:
        pods = min(pods, machine.num_cpus * settings.pods_per_core)
    return ResourceList(capacity, pods=Quantity.from_value(pods))
