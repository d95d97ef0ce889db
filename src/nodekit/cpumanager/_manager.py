"""A CPU manager: the policy, its state, a lock and somewhere to save."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable, Iterator
from typing import Protocol

from nodekit._cpuset import CPUSet
from nodekit._errors import NodekitError, ParseError, expected
from nodekit._pod import Pod
from nodekit.cpumanager import _policy
from nodekit.cpumanager._admission import Admission, HintProvider
from nodekit.cpumanager._diagnosis import starting_state
from nodekit.cpumanager._pools import divide
from nodekit.cpumanager._settings import Settings
from nodekit.cpumanager._state import CheckpointError, State
from nodekit.cpumanager._topology import Topology


class StateStore(Protocol):
    """Somewhere to keep the state between runs. `CheckpointFile` is one."""

    def load(self) -> State | None:
        """Return what was last saved, or `None` if nothing was."""

    def save(self, state: State, /, *, replacing: State | None) -> None:
        """Store the state durably, or raise and leave the old one, which should be `replacing`."""


class CPUManager:
    """Gives containers CPUs of their own, as the kubelet does. Threads may share one.

    >>> from nodekit.cpumanager import synthetic_topology
    >>> machine = synthetic_topology(cores_per_socket=4)
    >>> manager = CPUManager(machine, Settings(policy="static", reserved_cpus="0"))
    >>> app = {"name": "app", "resources": {"limits": {"cpu": 2, "memory": "1Gi"}}}
    >>> print(manager.admit({"metadata": {"name": "db"}, "spec": {"containers": [app]}}))
    default/db is admitted
      app: CPUs 1,5: Guaranteed, with a whole request of 2

    Args:
        topology: The machine.
        settings: The policy and its options.
        state: What to start from. The default is what `store` holds, or an idle machine.
        store: Where each change is saved before it takes effect. Without one, nothing is written.
        providers: Other resources to align with, unless the topology policy is `none`.

    Raises:
        ParseError: If the settings do not suit the machine.
        CheckpointError: If the state is corrupt, or does not match the machine or settings.
    """

    def __init__(
        self,
        topology: Topology,
        settings: Settings,
        *,
        state: State | None = None,
        store: StateStore | None = None,
        providers: Iterable[HintProvider] = (),
    ) -> None:
        self._pools = divide(topology, settings)
        self._store, self._providers = store, tuple(providers)
        self._lock, self._changing = threading.RLock(), False
        stored = None if store is None else store.load()
        if state is not None and stored not in (None, state):
            message = "`state` differs from what `store` holds, and would replace it; pass only one"
            raise CheckpointError(message, code="changed-on-disk")
        self._state = starting_state(stored if state is None else state, self._pools)
        if store is not None and self._state != stored:
            store.save(self._state, replacing=stored)

    @property
    def topology(self) -> Topology:
        """The machine."""
        return self._pools.topology

    @property
    def state(self) -> State:
        """A snapshot, which later changes leave alone."""
        return self._state

    @property
    def reserved(self) -> CPUSet:
        """The CPUs that are never given out, whether the settings name or only count them."""
        return self._pools.reserved

    @property
    def allocatable(self) -> CPUSet:
        """The CPUs that can be given out when no pod holds any."""
        return self._pools.allocatable

    @property
    def available(self) -> CPUSet:
        """The CPUs that can be given out now."""
        return self._state.shared & self._pools.allocatable

    def preview(self, pod: object) -> Admission:
        """Return what `admit` would, and change nothing."""
        pod, state = Pod.from_object(pod), self._state
        if pod.is_anonymous and pod.uid in state.assignments:
            message = f"{pod.full_name} has no name or UID to tell it from another; give it one"
            raise ParseError(message, code="duplicate")
        return _policy.admit(pod, state, self._pools, self._providers)

    def admit(self, pod: object) -> Admission:
        """Place all of a pod's containers, or none.

        Containers that already hold CPUs keep them, but the pod is judged again, as it is when
        a kubelet restarts. A pod that is rejected loses what it held.
        """
        pod = Pod.from_object(pod)
        with self._exclusively():
            admission = self.preview(pod)
            self._commit(admission.state)
        return admission

    def remove(self, pod: object, container: str | None = None) -> CPUSet:
        """Release the CPUs of a pod, given itself or its UID, or of one of its containers.

        Returns:
            The CPUs that became shared. Unknown names release nothing.
        """
        if isinstance(pod, str) and "/" in pod:
            raise expected("a pod or its UID, and not its name", pod)
        uid = pod if isinstance(pod, str) else Pod.from_object(pod).uid
        with self._exclusively():
            before = self._state
            self._commit(before.without(uid, container))
            return self._state.shared - before.shared

    @contextlib.contextmanager
    def _exclusively(self) -> Iterator[None]:
        with self._lock:
            if self._changing:
                message = "a hint provider or store must not change the manager that called it"
                raise NodekitError(message, code="re-entered")
            self._changing = True
            try:
                yield
            finally:
                self._changing = False

    def _commit(self, state: State) -> None:
        if self._store is not None and state != self._state:
            # First, so that a failure leaves memory as it was.
            self._store.save(state, replacing=self._state)
        self._state = state
