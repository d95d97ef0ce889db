"""A monitor's passes over 110 pods, in a cgroup tree on disk."""

import tempfile
import time

from benchmarks.harness import Figure, check, measure
from benchmarks.stats import fill
from nodekit import Host, Pod, Threshold, cgroups
from nodekit.eviction import Monitor, Settings
from tests.archives import unpack
from tests.recordings import Recording

IDLE_SECONDS = 10


def run(context):
    with tempfile.TemporaryDirectory() as scratch:
        host = Host(unpack(Recording("v2-cgroupfs").path / "root.tar.xz", scratch))
        fill(host, 110)
        summary = cgroups.read_summary(host)
        pods = [_pod(stats.uid) for stats in summary.pods]

        def monitor(headroom):
            floor = Threshold("memory.available", summary.node.memory.available_bytes - headroom)
            return Monitor(lambda: pods, host=host, settings=Settings(thresholds=[floor]))

        starved = monitor(-1)
        check(len(starved.step().ranking), 110)
        whole, stats = measure(starved.step, lambda: cgroups.read_summary(host, pods=pods))
        yield Figure("a whole pass that evicts", whole, "its stats", stats)

        yield "CPU time for each second of idling:"
        for label, headroom in (("2Gi", 2 << 30), ("100Mi, the fastest polling", 100 << 20)):
            yield Figure(
                f"  headroom {label}", _idle(monitor(headroom)), "1% of a core", 0.01, faster_by=1
            )


def _pod(uid):
    container = {"name": "app", "resources": {"requests": {"memory": "64Mi"}}}
    return Pod.from_object(
        {"metadata": {"name": uid, "uid": uid}, "spec": {"containers": [container]}}
    )


def _idle(monitor):
    codes = set()
    before = time.process_time()
    with monitor.decisions().start(lambda decision: codes.add(decision.reason.code)):
        time.sleep(IDLE_SECONDS)
    check(codes, {"no-pressure"})
    return (time.process_time() - before) / IDLE_SECONDS
