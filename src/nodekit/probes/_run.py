"""The state machine for one run of one container.

    starting --startup passes--> started: liveness is counted, and readiness goes up and down
       |                            |
       +--startup fails--> doomed <-+ liveness fails

A container without a startup probe begins as started. A doomed one is not probed for startup or
liveness again. A restart is a new run, so nothing carries over. In a pod that is being deleted
every run counts as started, none is doomed, and only readiness is probed.
"""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from nodekit._pod import Container, Pod
from nodekit._pod.probe import ProbeSpec
from nodekit._reason import Reason
from nodekit.probes._result import Outcome, Probe, ProbeKind, ProbeResult, brief
from nodekit.probes._verdict import ContainerVerdict, Restart

_DEFAULT_GRACE_SECONDS = 30


@attrs.define
class Track:
    """The schedule and the count of one probe."""

    kind: ProbeKind
    spec: ProbeSpec
    due_at: float
    under_way: Probe | None = None
    passing: bool | None = None
    """`None` until either threshold has been reached."""
    streak: int = 0
    """Passes in a row, or if negative, failures."""
    last_failure: str = ""
    error: str | None = None

    def begin(self, probe: Probe, now: float) -> Probe:
        # Keep the beat through small delays, but never catch up in a burst after a long one.
        period = self.spec.period_seconds
        self.due_at = (self.due_at if now - self.due_at < period / 2 else now) + period
        self.under_way = probe
        return probe

    def count(self, result: ProbeResult) -> None:
        self.under_way = self.error = None
        if result.outcome is Outcome.ERROR:
            self.error = brief(result.output)
        elif result.outcome is Outcome.FAILURE:
            self.streak, self.last_failure = min(self.streak, 0) - 1, brief(result.output)
            if -self.streak >= self.spec.failure_threshold:
                self.passing = False
        else:
            self.streak = max(self.streak, 0) + 1
            if self.streak >= self.spec.success_threshold:
                self.passing = True

    def reason(self) -> Reason:
        facts: dict[str, object] = {"kind": self.kind}
        if self.error is not None:
            code, sentence = "error", "could not be run: {output}"
            facts["output"] = self.error
        elif self.streak < 0:
            code = "failed" if self.passing is False else "failing"
            sentence = "failed {count} in a row (threshold {threshold})"
            sentence += ": {output}" if self.last_failure else ""
            threshold = self.spec.failure_threshold
            facts |= {"count": -self.streak, "threshold": threshold, "output": self.last_failure}
        elif self.passing:
            code, sentence = "passed", "passes"
        else:
            code, sentence = "pending", "has passed {count} of the {threshold} needed"
            facts |= {"count": self.streak, "threshold": self.spec.success_threshold}
        return Reason(f"{self.kind}-{code}", "the {kind} probe " + sentence, **facts)


class Run:
    def __init__(self, container: Container, run_id: str, *, started_at: float) -> None:
        self.name, self.id, self.specs = container.name, run_id, specs_of(container)
        self.tracks = {
            kind: Track(kind, spec, started_at + spec.initial_delay_seconds)
            for kind, spec in self.specs.items()
        }
        # An agent that restarts must not put a long-running container through startup again.
        if ProbeKind.STARTUP in self.tracks and container.started and container.id == run_id:
            self.tracks[ProbeKind.STARTUP].passing = True

    def active(self, pod: Pod) -> Iterator[Track]:
        """Yield the probes that matter in this state."""
        has_started = self._has_started(pod)
        for kind, track in self.tracks.items():
            is_in_turn = has_started != (kind is ProbeKind.STARTUP)
            is_over = kind is not ProbeKind.READINESS and (pod.is_deleted or track.passing is False)
            if is_in_turn and not is_over:
                yield track

    def verdict(self, pod: Pod) -> ContainerVerdict:
        started, readiness = self._has_started(pod), self.tracks.get(ProbeKind.READINESS)
        if not started:
            ready, reason = False, self.tracks[ProbeKind.STARTUP].reason()
        elif readiness:
            ready, reason = bool(readiness.passing), readiness.reason()
        else:
            ready, reason = True, _UNPROBED
        return ContainerVerdict(
            name=self.name,
            started=started,
            ready=ready,
            restart=self._restart(pod),
            reason=reason,
            problems=_problems(self.specs),
        )

    def _has_started(self, pod: Pod) -> bool:
        startup = self.tracks.get(ProbeKind.STARTUP)
        return startup is None or bool(startup.passing) or pod.is_deleted

    def _restart(self, pod: Pod) -> Restart | None:
        for kind, track in self.tracks.items():
            if kind is not ProbeKind.READINESS and track.passing is False and not pod.is_deleted:
                grace = track.spec.termination_grace_seconds or pod.termination_grace_seconds
                return Restart(
                    container=self.name,
                    container_id=self.id,
                    kind=kind,
                    grace_seconds=_DEFAULT_GRACE_SECONDS if grace is None else max(grace, 0),
                    reason=track.reason(),
                )
        return None


_UNPROBED = Reason("no-readiness-probe", "it has started, and has no readiness probe")
_NOT_RUNNING = Reason("not-running", "it is not running")


def specs_of(container: Container) -> dict[ProbeKind, ProbeSpec]:
    return {kind: spec for kind in ProbeKind if (spec := getattr(container, f"{kind}_probe"))}


def not_running(container: Container) -> ContainerVerdict:
    return ContainerVerdict(
        name=container.name,
        started=False,
        ready=False,
        restart=None,
        reason=_NOT_RUNNING,
        problems=_problems(specs_of(container)),
    )


def _problems(specs: dict[ProbeKind, ProbeSpec]) -> tuple[str, ...]:
    return tuple(spec.problem for spec in specs.values() if spec.problem)
