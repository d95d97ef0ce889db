"""A container's status, from its runs in the runtime and the status that it had before."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta

import attrs

from nodekit._duration import Duration
from nodekit._pod import Container, ContainerKind, Pod, Resources
from nodekit._pod.volume import Mount
from nodekit._quantity import Quantity
from nodekit.runtime import InspectedContainer, InspectedPod, State
from nodekit.status._container_status import (
    ContainerStatus,
    Running,
    Terminated,
    Waiting,
)
from nodekit.status._phase import would_restart
from nodekit.status._pod_status import PodStatus
from nodekit.status._settings import Settings

_BINARY = Quantity("1Ki").format

# The kubelet's words for endings that it did not see.
_LOST = Terminated(
    137,
    reason="ContainerStatusUnknown",
    message="The container could not be located when the pod was terminated",
)
_REMOVED = attrs.evolve(
    _LOST,
    message="The container could not be located when the pod was deleted.  "
    "The container used to be Running",
)
_PRESUMED_COMPLETE = Terminated(
    0,
    reason="Completed",
    message="Unable to get init container status from container runtime and pod has been "
    "initialized, treat it as exited normally",
)


def crash_loop_back_off(
    pod: object, container: str, delay: Duration | timedelta | str | float
) -> Waiting:
    """Return the kubelet's state for a container whose restart is held back by `delay`."""
    spec = Pod.from_object(pod)
    return Waiting(
        "CrashLoopBackOff",
        f"back-off {Duration(delay)} restarting failed container={spec.container(container).name} "
        f"pod={spec.name}_{spec.namespace}({spec.uid})",
    )


@attrs.frozen(kw_only=True)
class Evidence:
    """All that is known of one pod's containers."""

    pod: Pod
    inspected: InspectedPod
    previous: PodStatus
    started: Collection[str]
    ready: Collection[str]
    waiting: Mapping[str, Waiting]
    settings: Settings

    def status_of(self, container: Container) -> ContainerStatus:
        runs = [run for run in self.inspected.containers if run.name == container.name]
        old = self.previous.container(container.name) or ContainerStatus(name=container.name)
        status = _from_runs(container, runs, old) if runs else self._without_runs(container, old)
        if runs and self.settings.restart_all_containers:
            status = attrs.evolve(status, restart_count=_continued_count(status, old))
        if (waiting := self.waiting.get(container.name)) and self._is_due(container, status):
            last = status.state if isinstance(status.state, Terminated) else status.last_state
            status = attrs.evolve(status, state=waiting, last_state=last)
        return self._with_probes(container, status, old)

    def _without_runs(self, container: Container, old: ContainerStatus) -> ContainerStatus:
        if isinstance(old.state, Terminated):
            return old  # Garbage collection does not undo an ending.
        status = ContainerStatus(
            name=container.name,
            state=Waiting("PodInitializing" if self.pod.init_containers else "ContainerCreating"),
            last_state=old.last_state,
            restart_count=old.restart_count,
            image=container.image,
            volume_mounts=_mounts(container),
        )
        if isinstance(old.state, Running) and not isinstance(old.last_state, Terminated):
            # With no ending on record, the pod would go back to Pending.
            restarts = old.restart_count + (not self.pod.is_deleted)
            status = attrs.evolve(status, last_state=_REMOVED, restart_count=restarts)
        if container.kind is ContainerKind.INIT and self._has_created_an_app():
            return attrs.evolve(status, state=_PRESUMED_COMPLETE)
        return status

    def _has_created_an_app(self) -> bool:
        apps = {each.name for each in self.pod.containers}
        return any(
            run.name in apps and run.state is not State.UNKNOWN for run in self.inspected.containers
        )

    def _is_due(self, container: Container, status: ContainerStatus) -> bool:
        """Whether it should be started, so that a reason for not starting it matters."""
        if self.pod.is_deleted or isinstance(status.state, Running):
            return False
        if not isinstance(status.state, Terminated):
            return True
        if status.state.exit_code == 0 and container.kind is not ContainerKind.APP:
            return False
        return would_restart(self.pod, container, status.state, self.settings)

    def _with_probes(
        self, container: Container, status: ContainerStatus, old: ContainerStatus
    ) -> ContainerStatus:
        started = isinstance(status.state, Running) and (
            container.startup_probe is None
            or container.name in self.started
            # A startup probe passes once for each run.
            or (bool(old.started) and old.container_id == status.container_id)
        )
        if container.kind is ContainerKind.INIT:
            ready = isinstance(status.state, Terminated) and status.state.exit_code == 0
        else:
            ready = started and (container.readiness_probe is None or container.name in self.ready)
        return attrs.evolve(status, started=started, ready=ready)


def _from_runs(
    container: Container, runs: Sequence[InspectedContainer], old: ContainerStatus
) -> ContainerStatus:
    run = runs[0]
    state, restart_count = _state(run), run.restart_count
    if run.state is State.UNKNOWN and isinstance(old.state, Running):
        # Taking it as waiting could make a run-once container run twice.
        state, restart_count = _LOST, old.restart_count + 1
    elif run.state is State.UNKNOWN and old.ending == _LOST and old.container_id == _id(run):
        state, restart_count = _LOST, old.restart_count
    return ContainerStatus(
        name=container.name,
        state=state,
        last_state=_state(runs[1]) if runs[1:] else _remembered_ending(old, run, state),
        restart_count=restart_count,
        image=run.image or container.image,
        image_id=run.image_ref,
        container_id=_id(run),
        allocated_resources=container.requests,
        resources=_resources(container, state),
        volume_mounts=_mounts(container),
    )


def _continued_count(status: ContainerStatus, old: ContainerStatus) -> int:
    """Restarting a whole pod removes its containers, and the runtime's count goes with them."""
    has_restarted = isinstance(status.state, Running) and isinstance(old.state, Terminated)
    return max(status.restart_count, old.restart_count + has_restarted)


def _remembered_ending(
    old: ContainerStatus, run: InspectedContainer, state: Waiting | Running | Terminated
) -> Waiting | Running | Terminated | None:
    """Return how the run before this one ended, which the runtime no longer holds."""
    if old.container_id != _id(run) and isinstance(old.state, Terminated):
        return old.state
    # While it backs off, the last state is this very run's.
    return None if old.last_state == state else old.last_state


def _state(run: InspectedContainer) -> Waiting | Running | Terminated:
    if run.state is State.RUNNING:
        return Running(run.started_at)
    if run.state is not State.EXITED:
        return Waiting()
    return Terminated(
        # An exit that nobody saw the code of must not pass for a success.
        _LOST.exit_code if run.exit_code is None else run.exit_code,
        reason=_LOST.reason if run.exit_code is None else run.reason,
        message=run.message,
        started_at=run.started_at,
        finished_at=run.finished_at,
        container_id=_id(run),
    )


def _resources(container: Container, state: Waiting | Running | Terminated) -> Resources:
    limits = dict(container.limits)
    if isinstance(state, Running) and "memory" in limits:
        # The kubelet reads this one back from the runtime, so `100M` shows as `100000000`.
        limits["memory"] = Quantity.from_milli(limits["memory"].value * 1000, _BINARY)
    return Resources(requests=container.requests, limits=limits)


def _id(run: InspectedContainer) -> str:
    return f"{run.runtime}://{run.id}" if run.runtime else run.id


def _mounts(container: Container) -> tuple[Mount, ...]:
    def settled(mount: Mount) -> Mount:
        # IfPossible depends on the runtime's abilities, which an inspection does not give.
        mode = "Enabled" if mount.recursive_read_only == "Enabled" else "Disabled"
        return mount._replace(recursive_read_only=mode) if mount.read_only else mount

    return tuple(map(settled, container.mounts))
