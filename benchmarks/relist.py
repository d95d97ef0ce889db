"""Relisting: its cost when nothing changed, the delay of an exit's event, and its memory."""

import gc
import itertools
import random
import statistics
import subprocess
import sys
import time

from benchmarks.harness import Figure, check, measure
from nodekit.pleg import Relister
from nodekit.runtime import InspectedPod, ProcessRuntime
from tests.conformance.replay import load_cases
from tests.pleg.scenes import from_corpus, listed

GO_MS = {110: 0.072, 1000: 0.788}
GO_CALIBRATION_MS = 18
EXITS = 15
RELISTS = 100_000


class Replay:
    def __init__(self, listings):
        self.list_pods = iter(listings).__next__

    def inspect_pod(self, pod):
        return InspectedPod(uid=pod.uid)


def run(context):
    # Loaded several times over, so that equal listings share no object, not even a string.
    copies = [load_cases(context.corpus / "pleg/bench.jsonl.gz") for _ in range(3)]
    for cases in zip(*copies, strict=True):
        first, *others = [list(map(from_corpus, case["input"]["pods"])) for case in cases]
        relister = Relister(Replay(itertools.chain([first, first], itertools.cycle(others))))
        check([len(relister.step().inspected) for _ in range(3)], [len(first), 0, 0])
        go = context.go(GO_MS[len(first)], calibration_ms=GO_CALIBRATION_MS)
        yield Figure(f"no change, {len(first):,} pods", measure(relister.step), "Go", go, within=2)

    yield Figure("from an exit to its event", _exit_delay(), "limit", 0.05, faster_by=1)
    early, late = _blocks_under_churn()
    yield (
        f"Allocated blocks under churn: {early:,} after 1,000 relists, and {late:,} after "
        f"{RELISTS:,}  {'ok' if late <= early * 1.01 else 'MISS'} (<= 1.01x)"
    )


def _exit_delay():
    """The median, in wall time, for exits at random moments between relists a second apart."""
    runtime, rng, delays = ProcessRuntime(), random.Random(0), []
    relister = Relister(runtime)
    children = [subprocess.Popen(["cat"], stdin=subprocess.PIPE) for _ in range(EXITS)]
    for number, child in enumerate(children):
        runtime.add(f"pod{number}", child)
    relister.step(), relister.take()
    with relister.relists().start(lambda relist: None):
        for child in children:
            time.sleep(rng.random())
            began = time.perf_counter()
            child.stdin.close()
            check([event.type for event in relister.take(timeout=5)], ["ContainerDied"])
            delays.append(time.perf_counter() - began)
    return statistics.median(delays)


def _blocks_under_churn():
    """In each relist one pod comes, one dies and one goes. Nobody takes the events."""
    listings = (
        [listed(f"pod{n}", app="exited"), listed(f"pod{n + 1}", app="running")]
        for n in itertools.count()
    )
    relister, counts = Relister(Replay(listings)), []
    for steps in (1000, RELISTS - 1000):
        for _ in range(steps):
            relister.step()
        gc.collect()
        counts.append(sys.getallocatedblocks())
    return counts
