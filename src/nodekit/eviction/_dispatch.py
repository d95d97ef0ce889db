"""Running an evictor so that nothing it does can stop the loop, and following each pod's end."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

import attrs

from nodekit._reason import Reason
from nodekit._stats import PodStats, Summary
from nodekit.eviction._messages import Eviction
from nodekit.eviction._usage import pair_with_stats

CLEANUP_SECONDS = 30  # As long as the kubelet waits for a pod to go.
AFTER_FAILURE_SECONDS = 5  # An evictor that timed out may have succeeded.


@attrs.define
class _Job:
    eviction: Eviction
    started: float
    working_set: int
    thread: threading.Thread = attrs.field(init=False)
    error: Exception | None = None
    reported: bool = False
    settled: bool = False
    """Whether the stats have shown that the pod is gone."""

    @property
    def deadline(self) -> float:
        return self.started + self.eviction.effective_grace_seconds + CLEANUP_SECONDS

    def is_under_way(self, now: float) -> bool:
        if self.error:
            return now < self.started + AFTER_FAILURE_SECONDS
        return not self.settled and now < self.deadline


class Dispatcher:
    """Runs each eviction in a thread of its own, and remembers those that went wrong."""

    def __init__(self, evictor: Callable[[Eviction], object]) -> None:
        self._evictor = evictor
        self._jobs: list[_Job] = []

    def start(self, eviction: Eviction, summary: Summary, now: float) -> None:
        job = _Job(eviction, now, _working_set(_stats_of(eviction, summary)))

        def run() -> None:
            try:
                self._evictor(eviction)
            except Exception as error:
                job.error = error

        job.thread = threading.Thread(target=run, name="nodekit-evictor", daemon=True)
        self._jobs.append(job)
        job.thread.start()

    def join(self, timeout: float | None) -> bool:
        jobs, began = list(self._jobs), time.monotonic()
        for job in jobs:
            job.thread.join(timeout and max(timeout - (time.monotonic() - began), 0))
        return not any(job.thread.is_alive() for job in jobs)

    def returned(self) -> list[_Job]:
        """Call this before a reading, and pass the result to `settle` with it."""
        return [job for job in self._jobs if not job.thread.is_alive()]

    def settle(self, returned: list[_Job], summary: Summary) -> None:
        """Stats lag, and memory can outlive its processes. Either would cost a second pod."""
        for job in returned:
            stats = _stats_of(job.eviction, summary)
            is_emptied = stats and stats.process_count == 0
            if not stats or (is_emptied and _working_set(stats) <= job.working_set // 10):
                job.settled = True

    def under_way(self, now: float) -> list[Eviction]:
        """The evictions whose effect is still to come."""
        return [job.eviction for job in self._jobs if job.is_under_way(now)]

    def given_up_on(self, now: float) -> set[str]:
        """The pods to pass over: their evictor hangs, or has raised lately."""
        self._jobs = [
            job
            for job in self._jobs
            if job.thread.is_alive()
            or job.is_under_way(now)
            or (job.error and (now < job.deadline or not job.reported))
        ]
        return {job.eviction.pod.uid for job in self._jobs if job.error or now >= job.deadline}

    def news(self, now: float) -> list[Reason]:
        """Say once what went wrong with each."""
        news = []
        for job in self._jobs:
            pod, hangs = job.eviction.pod.full_name, job.thread.is_alive() and now >= job.deadline
            if job.reported or not (job.error or hangs):
                continue
            job.reported = True
            if job.error:
                sentence = "evicting {pod} raised {error}, so it is passed over for a while"
                news.append(Reason("evictor-failed", sentence, pod=pod, error=repr(job.error)))
            else:
                sentence = "evicting {pod} has not returned, so it is passed over"
                news.append(Reason("evictor-hangs", sentence, pod=pod))
        return news


def _stats_of(eviction: Eviction, summary: Summary) -> PodStats | None:
    return pair_with_stats([eviction.pod], summary)[0][1]


def _working_set(stats: PodStats | None) -> int:
    return (stats and stats.memory and stats.memory.working_set_bytes) or 0
