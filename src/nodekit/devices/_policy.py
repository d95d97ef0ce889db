"""Which devices a pod's containers get, and where they could come from. Nothing here has state."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from nodekit._cpuset import CPUSet
from nodekit._errors import expected
from nodekit._hints import Hint
from nodekit._pod import Container, ContainerKind, Pod
from nodekit._reason import Reason, Rejection
from nodekit._support.frozen import FrozenDict
from nodekit.devices._allocation import Allocation, Grant
from nodekit.devices._device import Device, hints_for
from nodekit.devices._state import State

_ANYWHERE = Hint(None)


def allocate(pod: Pod, state: State, hints: Mapping[str, Hint]) -> Allocation:
    drafts, skipped = _drafts(pod, state), _skipped(pod, state)
    grants = {}
    for container in pod.all_containers:
        granted = {}
        for draft in drafts:
            outcome = draft.place(container, hints.get(container.name, _ANYWHERE))
            if isinstance(outcome, Rejection):
                return Allocation(pod=pod, skipped=skipped, rejection=outcome)
            if outcome:
                granted[draft.name] = outcome
        grants[container.name] = FrozenDict(granted)
    return Allocation(pod=pod, grants=FrozenDict(grants), skipped=skipped)


def topology_hints(
    pod: Pod, container: Container | None, placed: Mapping[str, Hint], state: State
) -> dict[str, Iterable[Hint] | None]:
    """Return the hints for a container, once those before it have taken theirs, or for the pod."""
    drafts = _drafts(pod, state)
    if container is None:
        return {draft.name: draft.pod_hints() for draft in drafts}
    for earlier in pod.all_containers:
        if earlier.name == container.name:
            break
        for draft in drafts:
            draft.place(earlier, placed.get(earlier.name, _ANYWHERE))
    return {d.name: d.container_hints(container) for d in drafts if _count(container, d.name)}


def _asked_for(pod: Pod) -> list[str]:
    lists = (amounts for each in pod.all_containers for amounts in (each.limits, each.requests))
    return sorted({name for each in lists for name in each if "/" in name and each[name].nanos})


def _skipped(pod: Pod, state: State) -> tuple[str, ...]:
    return tuple(name for name in _asked_for(pod) if name not in state.resources)


def _drafts(pod: Pod, state: State) -> list[_Draft]:
    return [_Draft(pod, name, state) for name in _asked_for(pod) if name in state.resources]


def _count(container: Container, resource: str) -> int:
    amount = container.limits.get(resource, container.requests.amount(resource))
    if amount.milli_value % 1000:
        error = expected("a whole number of devices", str(amount), code="fractional-request")
        raise error.within(f"container {container.name}", resource)
    return amount.value


class _Draft:
    """One pod's share of one resource, as its containers take theirs in starting order."""

    def __init__(self, pod: Pod, name: str, state: State) -> None:
        self._pod, self.name, self._resource = pod, name, state.resources[name]
        self._devices = self._resource.devices
        self._free = self._resource.free(state.held(name))
        self._reusable: list[Device] = []  # Left by init containers that will have finished.
        holding = state.pods.get(pod.uid, {})
        self._held = {owner: each[name] for owner, each in holding.items() if name in each}
        lasting = (each for each in pod.all_containers if each.kind is not ContainerKind.INIT)
        self._spoken_for = {id for each in lasting for id in self._held.get(each.name, ())}

    def place(self, container: Container, hint: Hint) -> Grant | Rejection | None:
        count, held = _count(container, self.name), self._held.get(container.name)
        if not count:
            return None
        if held and len(held) != count:
            return self._changed(container, len(held), count)
        if not held and count > len(self._reusable) + len(self._free):
            return self._too_few(container, count)
        grant = self._keep(held) if held else self._take(count, hint)
        ids = set(grant.ids)
        self._free = [each for each in self._free if each.id not in ids]
        self._reusable = [each for each in self._reusable if each.id not in ids]
        if container.kind is ContainerKind.INIT:
            left = self._known(id for id in grant.ids if id not in self._spoken_for)
            self._reusable += (each for each in left if each.healthy)
        return grant

    def container_hints(self, container: Container) -> Iterable[Hint] | None:
        count = _count(container, self.name)
        if held := self._held.get(container.name):
            return self._hints_of_held(held)
        return hints_for(self._devices.values(), count, free=self._free, reused=self._reusable)

    def pod_hints(self) -> Iterable[Hint] | None:
        if self._held:
            return self._hints_of_held({id for ids in self._held.values() for id in ids})
        running = most = 0
        for container in self._pod.all_containers:
            count = _count(container, self.name)
            most = max(most, running + count)
            running += count * (container.kind is not ContainerKind.INIT)
        return hints_for(self._devices.values(), most, free=self._free)

    def _hints_of_held(self, ids: Collection[str]) -> Iterable[Hint] | None:
        located = [each for each in self._known(ids) if each.numa_node is not None]
        if len(located) < len(ids):
            # A device that has vanished, or has no node, must not cost its holder the admission.
            # The rest alone could prefer fewer nodes than the holder's CPUs do.
            return None
        return hints_for(self._devices.values(), len(located), free=located)

    def _known(self, ids: Iterable[str]) -> list[Device]:
        return [self._devices[id] for id in ids if id in self._devices]

    def _keep(self, ids: tuple[str, ...]) -> Grant:
        healthy = {each.id for each in self._known(ids) if each.healthy}
        if bad := [id for id in ids if id not in healthy]:
            sentence = "it already held them; unhealthy or gone: {unhealthy}"
            return Grant(ids=ids, reason=Reason("kept-unhealthy", sentence, unhealthy=bad))
        return Grant(ids=ids, reason=Reason("kept", "it already held them"))

    def _take(self, count: int, hint: Hint) -> Grant:
        reused = _choose(self._reusable, count, hint)
        chosen = reused + _choose(self._free, count - len(reused), hint)
        nodes = CPUSet(each.numa_node for each in chosen if each.numa_node is not None)
        code, sentence = "allocated", "on no known NUMA node"
        if nodes:
            sentence = "on NUMA node {nodes}" if len(nodes) == 1 else "on NUMA nodes {nodes}"
        if hint.nodes and not nodes <= hint.nodes:
            code, sentence = "misaligned", sentence + ", though the hint is {hint}"
        if reused:
            sentence += "; reuses {reused} from an init container"
        reason = Reason(code, sentence, nodes=nodes, hint=hint, reused=[d.id for d in reused])
        return Grant(ids=tuple(each.id for each in chosen), reason=reason)

    def _too_few(self, container: Container, count: int) -> Rejection:
        code = "too-few-devices"
        message = (
            f"requested number of devices unavailable for {self.name}. "
            f"Requested: {count - len(self._reusable)}, Available: {len(self._free)}"
        )
        sentence = "container {container} wants {count} of {resource}, with {free} free"
        if not self._resource.free(()):
            code, sentence = "no-healthy-devices", sentence + " and none healthy; {provider}"
            message = f"no healthy devices present; cannot allocate unhealthy devices {self.name}"
        facts = {"container": container.name, "count": count, "resource": self.name}
        facts |= {"free": len(self._reusable) + len(self._free), "provider": self._resource.reason}
        return _rejection(message, Reason(code, sentence, **facts))

    def _changed(self, container: Container, held: int, count: int) -> Rejection:
        message = (
            f'pod "{self._pod.uid}" container "{container.name}" changed request for resource '
            f'"{self.name}" from {held} to {count}'
        )
        sentence = "container {container} holds {held} of {resource}, and now wants {count}"
        facts = {"container": container.name, "held": held, "count": count, "resource": self.name}
        return _rejection(message, Reason("changed-request", sentence, **facts))


def _rejection(message: str, reason: Reason) -> Rejection:
    message = f"Allocate failed due to {message}, which is unexpected"
    return Rejection(status_reason="UnexpectedAdmissionError", message=message, reason=reason)


def _choose(devices: Sequence[Device], count: int, hint: Hint) -> list[Device]:
    """Take from the hint's nodes, then from others, then devices that have no node."""
    by_node: defaultdict[int | None, list[Device]] = defaultdict(list)
    for device in devices:
        by_node[device.numa_node].append(device)
    chosen: list[Device] = []

    def rank(node: int | None) -> tuple[bool, bool, bool, int, int]:
        # The tightest node that has enough, or else the fullest: large requests keep their room.
        spare = len(by_node[node]) - (count - len(chosen))
        is_outside = hint.nodes is not None and node not in hint.nodes
        return node is None, is_outside, spare < 0, abs(spare), node or 0

    while by_node and len(chosen) < count:
        chosen += by_node.pop(min(by_node, key=rank))[: count - len(chosen)]
    return chosen
