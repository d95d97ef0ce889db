"""A ledger of extended resources: the policy, its state and a lock."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import attrs

from nodekit._clock import Clock
from nodekit._duration import Duration, DurationLike
from nodekit._errors import NodekitError, ParseError, expected
from nodekit._hints import Hint, ResourceHints
from nodekit._pod import Container, Pod
from nodekit._reason import Rejection
from nodekit._support.frozen import FrozenDict
from nodekit.devices import _policy
from nodekit.devices._allocation import Allocation
from nodekit.devices._device import DeviceLike, by_id
from nodekit.devices._resource import Resource, ResourceStatus, resource_name
from nodekit.devices._state import Holding, State, dump, load

_log = logging.getLogger("nodekit")


class _Admission(Protocol):
    @property
    def rejection(self) -> Rejection | None: ...
    @property
    def placements(self) -> Mapping[str, Any]: ...


class CPUPlacer(Protocol):
    """As much of a `CPUManager` as the ledger uses."""

    def preview(self, pod: object, /) -> _Admission: ...
    def admit(self, pod: object, /) -> _Admission: ...
    def remove(self, pod: object, /) -> object: ...


class Ledger:
    """Counts devices, and gives them to containers. Threads may share one.

    It is also a hint provider: `CPUManager(topology, settings, providers=[ledger])`.

    Args:
        state: What `to_dict` returned before a restart.
        grace_period: How long a resource keeps its capacity without its provider.
        clock: Times the grace period.

    Raises:
        ParseError: `corrupt-state` or `newer-state`, if `state` cannot be read.
    """

    def __init__(
        self,
        *,
        state: Mapping[str, Any] | None = None,
        grace_period: DurationLike = "5m",
        clock: Clock = time,
    ) -> None:
        self._grace_seconds, self._clock = Duration(grace_period).seconds, clock
        if self._grace_seconds < 0:
            raise expected("0 or more", grace_period, code="out-of-range").within("grace_period")
        # Only writers lock. A CPU manager asks for hints under its own lock, and must not wait.
        self._lock = threading.RLock()
        self._state = State() if state is None else load(state, expires=self._deadline())

    @property
    def resources(self) -> Mapping[str, ResourceStatus]:
        """The status of each tracked resource, by name."""
        state = self._now()
        ordered = sorted(state.resources.items())
        return FrozenDict((name, each.status(name, state.held(name))) for name, each in ordered)

    @property
    def capacity(self) -> dict[str, int]:
        """The count of each resource's devices, as for a node's `status.capacity`."""
        return {name: status.capacity for name, status in self.resources.items()}

    @property
    def allocatable(self) -> dict[str, int]:
        """The count of each resource's healthy devices, as for `status.allocatable`."""
        return {name: status.allocatable for name, status in self.resources.items()}

    @property
    def assignments(self) -> Mapping[str, Mapping[str, Mapping[str, tuple[str, ...]]]]:
        """The ids in use, by pod UID, then container, then resource."""
        return self._state.pods

    def to_dict(self) -> dict[str, Any]:
        """Return the state, versioned and ready for JSON."""
        return dump(self._now())

    def register(self, resource: str, devices: Iterable[DeviceLike]) -> ResourceStatus:
        """Set all of a resource's devices. Pods keep those that they hold, listed or not."""
        return self._put(resource_name(resource), Resource(by_id(devices)))

    def discover(
        self, resource: str, provider: Callable[[], Iterable[DeviceLike]]
    ) -> ResourceStatus:
        """Register what `provider()` returns. If it raises, `fail` with that as the cause."""
        resource_name(resource)
        if not callable(provider):
            raise expected("a function that returns devices; for a list, use `register`", provider)
        try:
            return self.register(resource, provider())
        except Exception as error:
            return self.fail(resource, error)

    def fail(self, resource: str, cause: str | BaseException) -> ResourceStatus:
        """Record that a provider did not start, or has stopped. Its devices become unhealthy."""
        resource_name(resource)
        with self._lock:
            before = self._now().resources.get(resource, Resource({}))
            status = self._put(resource, before.failed(cause, expires=self._deadline()))
        _log.warning("%s", status)
        return status

    def set_health(self, resource: str, device: str, *, healthy: bool) -> ResourceStatus:
        """Mark one device. An unhealthy one is not given out, but its holder keeps it."""
        with self._lock:
            if (before := self._now().resources.get(resource)) is None:
                raise expected("a registered resource", resource, code="unknown-resource")
            if device not in before.devices:
                raise expected(f"a device of {resource}", device, code="unknown-device")
            if before.cause is not None:
                message = f"{resource}: {before.reason}; register it again first"
                raise NodekitError(message, code="provider-failed")
            changed = {device: attrs.evolve(before.devices[device], healthy=healthy)}
            return self._put(resource, attrs.evolve(before, devices={**before.devices, **changed}))

    def unregister(self, resource: str) -> None:
        """Stop tracking a resource. Should it come back, what pods hold is still theirs."""
        with self._lock:
            others = {k: each for k, each in self._state.resources.items() if k != resource}
            self._state = State(others, self._state.pods)

    def __call__(
        self,
        pod: object,
        container: Container | str | None = None,
        placed: Mapping[str, Hint] = FrozenDict(),
        /,
    ) -> ResourceHints:
        """Return hints by resource for a container, or for the whole pod, and change nothing."""
        pod = Pod.from_object(pod)
        own = None if container is None else pod.container(container)
        return _policy.topology_hints(pod, own, placed, self._now())

    def preview(
        self, pod: object, *, cpu_manager: CPUPlacer | None = None, hint: Hint | None = None
    ) -> Allocation:
        """Return what `admit` would, and change nothing."""
        pod, state = Pod.from_object(pod), self._now()
        if pod.is_anonymous and pod.uid in state.pods:
            message = f"{pod.full_name} has no name or UID to tell it from another; give it one"
            raise ParseError(message, code="duplicate")
        if hint is not None and (cpu_manager is not None or not isinstance(hint, Hint)):
            raise expected("a `Hint`, and only without a `cpu_manager`", hint).within("hint")
        if cpu_manager is not None:
            return _beside(cpu_manager.preview(pod), pod, state)
        hints = {each.name: hint for each in pod.all_containers} if hint else {}
        return _policy.allocate(pod, state, hints)

    def admit(
        self, pod: object, *, cpu_manager: CPUPlacer | None = None, hint: Hint | None = None
    ) -> Allocation:
        """Give all of a pod's containers their devices, or none.

        Containers keep what they already hold, but a pod that is rejected loses it.

        Args:
            pod: Anything that `Pod.from_object` reads.
            cpu_manager: A manager with this ledger among its providers. The pod then gets both
                CPUs and devices, on the nodes that the manager chooses, or gets neither.
            hint: Without a manager, the NUMA nodes to take devices from first.
        """
        pod = Pod.from_object(pod)
        with self._lock:
            # Previewed first, so that bad input raises before the CPU manager changes.
            allocation = self.preview(pod, cpu_manager=cpu_manager, hint=hint)
            if cpu_manager is not None:
                if allocation:
                    allocation = _beside(cpu_manager.admit(pod), pod, self._now())
                if not allocation:
                    cpu_manager.remove(pod)
            self._state = self._state.with_pod(pod.uid, _holding(allocation, self._state))
        return allocation

    def remove(
        self, pod: object, *, cpu_manager: CPUPlacer | None = None
    ) -> dict[str, tuple[str, ...]]:
        """Release a pod's devices, and its CPUs if there is a manager, given itself or its UID.

        Returns:
            The ids released, by resource. An unknown pod releases nothing.
        """
        if isinstance(pod, str) and "/" in pod:
            raise expected("a pod or its UID, and not its name", pod)
        uid = pod if isinstance(pod, str) else Pod.from_object(pod).uid
        released: dict[str, tuple[str, ...]] = {}
        with self._lock:
            if cpu_manager is not None:
                cpu_manager.remove(pod)
            for held in self._state.pods.get(uid, {}).values():
                for name, ids in held.items():
                    released[name] = tuple(dict.fromkeys(released.get(name, ()) + ids))
            self._state = self._state.with_pod(uid, {})
        return released

    def _now(self) -> State:
        return self._state.at(self._clock.monotonic())

    def _deadline(self) -> float:
        return self._clock.monotonic() + self._grace_seconds

    def _put(self, name: str, resource: Resource) -> ResourceStatus:
        with self._lock:
            self._state = State({**self._state.resources, name: resource}, self._state.pods)
            return self.resources[name]


def _holding(allocation: Allocation, before: State) -> Holding:
    """What a pod holds from now on, including what it had of resources that are skipped."""
    old = before.pods.get(allocation.pod.uid, {})
    return {
        name: {k: ids for k, ids in old.get(name, {}).items() if k in allocation.skipped}
        | {resource: grant.ids for resource, grant in grants.items()}
        for name, grants in allocation.grants.items()
    }


def _beside(admission: _Admission, pod: Pod, state: State) -> Allocation:
    """Allocate devices on the nodes that a CPU manager chose."""
    placements = admission.placements
    hints = {name: each.alignment.hint for name, each in placements.items()}
    allocation = _policy.allocate(pod, state, hints)
    if rejection := admission.rejection:
        if allocation.rejection and rejection.status_reason == "TopologyAffinityError":
            # The kubelet blames the topology, but no alignment would have helped.
            rejection = attrs.evolve(rejection, reason=allocation.rejection.reason)
        return Allocation(pod=pod, skipped=allocation.skipped, rejection=rejection)
    if not allocation:
        return allocation
    for name, grants in allocation.grants.items():
        alignment = placements[name].alignment
        located = {
            resource for resource, grant in grants.items() if grant.reason.facts.get("nodes")
        }
        if alignment.policy != "none" and located - set(alignment.resources):
            message = "the CPU manager did not ask for this ledger's hints; create it with"
            raise NodekitError(f"{message} providers=[ledger]", code="not-a-provider")
    cpus = FrozenDict((name, each.cpus) for name, each in placements.items() if each.cpus)
    return attrs.evolve(allocation, cpus=cpus)
