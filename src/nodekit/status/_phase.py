"""A pod's phase, from its containers' statuses."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import attrs

from nodekit._pod import Container, ContainerKind, Pod
from nodekit._pod.restarting import RestartPolicy
from nodekit._reason import Reason
from nodekit._support.arguments import settings_or
from nodekit.status._container_status import ContainerStatus, Running, Terminated
from nodekit.status._pod_status import Phase, PodStatus
from nodekit.status._settings import DEFAULTS, Settings

_RESTARTING_ALL = "RestartingAllContainers"

_RULES = {
    "init-failed": (Phase.FAILED, "init containers failed and will not restart: {containers}"),
    "initializing": (Phase.PENDING, "init containers have not finished: {containers}"),
    "sidecar-starting": (Phase.PENDING, "sidecars run but have not started up: {containers}"),
    "containers-waiting": (Phase.PENDING, "containers have not run yet: {containers}"),
    "containers-running": (Phase.RUNNING, "containers are running: {containers}"),
    "containers-restarting": (Phase.RUNNING, "containers will restart: {containers}"),
    "containers-failed": (Phase.FAILED, "containers ended without success: {containers}"),
}


@attrs.frozen
class PhaseDecision:
    """A phase, and the rule that gave it."""

    phase: Phase
    reason: Reason

    def __str__(self) -> str:
        return f"{self.phase}: {self.reason}"

    def to_dict(self) -> dict[str, Any]:
        """Return it as JSON-ready data."""
        return {"phase": str(self.phase), "reason": self.reason.to_dict()}


def decide_phase(
    pod: object,
    status: object = None,
    *,
    terminal: bool = False,
    has_initialized: bool = False,
    settings: Settings | None = None,
) -> PhaseDecision:
    """Return the phase that a pod's container statuses imply, whatever phase it has now.

    Args:
        status: Holds the container statuses. By default, the pod's own.
        terminal: The pod has been stopped for good, so nothing restarts.
        has_initialized: The runtime holds an app container in the pod's current sandbox.
        settings: Which restart rules the kubelet knows.
    """
    settings = settings_or(DEFAULTS, settings)
    spec = Pod.from_object(pod)
    given = PodStatus.from_object(pod if status is None else status)
    # The kubelet never takes a static pod as stopped for good: its file may come back.
    may_restart = not terminal or spec.is_static
    for code, names in _matches(spec, given, has_initialized, may_restart, settings):
        if names:
            phase, sentence = _RULES[code]
            return PhaseDecision(phase, Reason(code, sentence, containers=names))
    reason = Reason("containers-succeeded", "every app container exited with code 0")
    return PhaseDecision(Phase.SUCCEEDED, reason)


def would_restart(pod: Pod, container: Container, ending: Terminated, settings: Settings) -> bool:
    policy, exit_code = pod.restart_policy, ending.exit_code
    own_rules = settings.container_restart_rules
    if own_rules and settings.restart_all_containers and ending.reason == _RESTARTING_ALL:
        return True
    if own_rules and container.kind is ContainerKind.SIDECAR:
        return True
    if own_rules and container.restart_policy:
        if any(rule.matches(exit_code) for rule in container.restart_rules):
            return True
        policy = container.restart_policy
    return policy is RestartPolicy.ALWAYS or (policy is RestartPolicy.ON_FAILURE and exit_code != 0)


def _matches(
    pod: Pod, status: PodStatus, has_initialized: bool, may_restart: bool, settings: Settings
) -> Iterator[tuple[str, list[str]]]:
    """Yield each rule in order, with the containers that it applies to."""
    statuses = {
        each.name: status.container(each.name) or ContainerStatus(name=each.name)
        for each in pod.all_containers
    }
    inits, sidecars, apps = (
        [each.name for each in pod.all_containers if each.kind is kind]
        for kind in (ContainerKind.INIT, ContainerKind.SIDECAR, ContainerKind.APP)
    )
    running = {name for name, each in statuses.items() if isinstance(each.state, Running)}
    codes = {name: each.ending.exit_code for name, each in statuses.items() if each.ending}
    restarting = {
        name
        for name, each in statuses.items()
        if each.ending and would_restart(pod, pod.container(name), each.ending, settings)
    }

    yield "init-failed", [name for name in inits if codes.get(name) and name not in restarting]
    yield "initializing", [name for name in inits if name not in codes]
    if not has_initialized:
        starting = [name for name in sidecars if name in running and not statuses[name].started]
        yield "sidecar-starting", starting
    have_run = running | codes.keys()
    yield "containers-waiting", [name for name in sidecars + apps if name not in have_run]
    yield "containers-running", [name for name in sidecars + apps if name in running]

    # One that is backing off has not succeeded, even after code 0.
    failed = [n for n in apps if codes[n] or not isinstance(statuses[n].state, Terminated)]
    if may_restart:
        # The kubelet asks this of the exit code only under ContainerRestartRules, where an
        # OnFailure pod that is backing off after code 0 therefore fails.
        if not settings.container_restart_rules and pod.restart_policy is RestartPolicy.ON_FAILURE:
            restarting.update(failed)
        yield "containers-restarting", [name for name in apps if name in restarting]
    yield "containers-failed", failed
