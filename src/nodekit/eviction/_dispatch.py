"""Running an evictor so that nothing it does can stop the loop."""

from __future__ import annotations

import threading
from collections.abc import Callable

import attrs

from nodekit._reason import Reason
from nodekit.eviction._messages import Eviction

CLEANUP_SECONDS = 30  # As long as the kubelet waits for a pod to go.


@attrs.define
class _Job:
    eviction: Eviction
    started: float
    thread: threading.Thread = attrs.field(init=False)
    error: Exception | None = None
    reported: bool = False

    @property
    def deadline(self) -> float:
        return self.started + max(self.eviction.grace_seconds, 1) + CLEANUP_SECONDS


class Dispatcher:
    """Runs each eviction in a thread of its own, and remembers those that went wrong."""

    def __init__(self, evictor: Callable[[Eviction], object]) -> None:
        self._evictor = evictor
        self._jobs: list[_Job] = []

    def start(self, eviction: Eviction, now: float) -> None:
        job = _Job(eviction, now)

        def run() -> None:
            try:
                self._evictor(eviction)
            except Exception as error:
                job.error = error

        job.thread = threading.Thread(target=run, name="nodekit-evictor", daemon=True)
        self._jobs.append(job)
        job.thread.start()

    def join(self, timeout: float | None) -> bool:
        jobs = list(self._jobs)
        for job in jobs:
            job.thread.join(timeout)
        return not any(job.thread.is_alive() for job in jobs)

    def under_way(self, now: float) -> list[Eviction]:
        """The evictions whose effect is still to come."""
        return [job.eviction for job in self._jobs if job.thread.is_alive() and now < job.deadline]

    def given_up_on(self, now: float) -> set[str]:
        """The pods to pass over: their evictor hangs, or has raised lately."""
        self._jobs = [
            job
            for job in self._jobs
            if job.thread.is_alive() or (job.error and (now < job.deadline or not job.reported))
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
