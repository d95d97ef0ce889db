"""Timing, calibration and the report."""

import contextlib
import os
import statistics
import time
import timeit
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

BATCH_SECONDS = 0.05
BATCHES = 9


@dataclass(frozen=True)
class Figure:
    """A time beside its baseline. A target is the least speed-up, or the most slow-down."""

    name: str
    seconds: float
    baseline: str
    baseline_seconds: float
    faster_by: float | None = None
    within: float | None = None

    def __str__(self):
        speedup = self.baseline_seconds / self.seconds
        ratio = f"{speedup:,.1f}x faster" if speedup >= 1 else f"{1 / speedup:,.2f}x as long"
        target = ""
        if self.faster_by:
            target = f"{'ok' if speedup >= self.faster_by else 'MISS'} (>= {self.faster_by:g}x)"
        elif self.within:
            target = f"{'ok' if 1 / speedup <= self.within else 'MISS'} (<= {self.within:g}x)"
        return (
            f"{self.name:<34}{_time(self.seconds):>9}  {self.baseline:<13}"
            f"{_time(self.baseline_seconds):>9} {ratio:>17}  {target}"
        ).rstrip()


@dataclass(frozen=True)
class Context:
    corpus: Path
    calibration_seconds: float

    def go(self, milliseconds, *, calibration_ms):
        """Scale a time recorded for Go on another machine to this one."""
        return milliseconds * self.calibration_seconds / calibration_ms


def calibrate():
    """Time the loop that was timed beside the Go figures."""
    return (
        min(timeit.repeat("sum(range(10**6))", timer=time.process_time, number=10, repeat=5)) / 10
    )


def measure(*functions):
    """Return the median CPU time of a call to each function, garbage collection included.

    The functions take turns, so that a noisy spell hits them alike.
    """
    timers = [timeit.Timer(f, "gc.enable()", time.process_time) for f in functions]
    counts = [max(1, round(BATCH_SECONDS / max(min(t.repeat(2, 1)), 1e-6))) for t in timers]
    batches = [
        [timer.timeit(count) / count for timer, count in zip(timers, counts, strict=True)]
        for _ in range(BATCHES)
    ]
    medians = [statistics.median(column) for column in zip(*batches, strict=True)]
    return medians[0] if len(medians) == 1 else medians


def bare_reads(function, *, listings):
    """Return a function that reads, and perhaps lists, what this one does, and parses nothing."""
    with (
        mock.patch("os.open", wraps=os.open) as opened,
        mock.patch("os.listdir", wraps=os.listdir) as listed,
    ):
        function()
    files = [call.args[0] for call in opened.call_args_list]
    directories = [call.args[0] for call in listed.call_args_list if listings]

    def read():
        for path in files:
            try:
                descriptor = os.open(path, os.O_RDONLY)
            except FileNotFoundError:
                continue
            os.read(descriptor, 4096)
            os.close(descriptor)
        for path in directories:
            with contextlib.suppress(FileNotFoundError):
                os.listdir(path)

    return read


def check(answer, expected):
    """A quick wrong answer is no result."""
    if answer != expected:
        raise SystemExit(f"wrong answer: {answer!r:.300} instead of {expected!r:.300}")


def _time(seconds):
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return (
        f"{seconds * scale:.3g} {unit}"
        if seconds * scale < 999
        else f"{seconds * scale:.0f} {unit}"
    )
