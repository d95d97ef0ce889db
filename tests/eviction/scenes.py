"""Short ways to write a node under pressure, and to read what was decided."""

from datetime import datetime, timedelta, timezone

from nodekit import Threshold
from nodekit.eviction import EvictionManager, Settings
from tests.builders import Gi, Mi, pod, pod_stats

CRITICAL = 2_000_000_000
HARD = Threshold("memory.available", "100Mi")
SOFT = Threshold("memory.available", "500Mi", grace_period="30s")
DISK = Threshold("nodefs.available", "1Gi")

PODS = [pod("big"), pod("small")]
USAGE = [pod_stats("big", memory=2 * Gi), pod_stats("small", memory=100 * Mi)]


def reading(memory=4 * Gi, *, disk=50 * Gi, pids=900, at=None, pods=USAGE, swap=None, **extra):
    """What is left of 8Gi, 100Gi of disk and 1000 pids. Extra fields go in the `memory` block."""
    start = datetime(2025, 1, 1, tzinfo=timezone.utc)
    time = None if at is None else (start + timedelta(seconds=at)).isoformat()
    used = 8 * Gi - memory
    node = {
        "memory": {"time": time, "availableBytes": memory, "workingSetBytes": used, **extra},
        "fs": {"time": time, "availableBytes": disk, "capacityBytes": 100 * Gi},
        "rlimit": {"time": time, "maxpid": 1000, "curproc": 1000 - pids},
        "swap": swap,
    }
    return {"node": node, "pods": pods}


def manager(*thresholds, **settings):
    return EvictionManager(Settings(thresholds=thresholds, **settings))


def victims(decision):
    return [eviction.pod.name for eviction in decision.evictions]


def names(candidates):
    return [candidate.pod.name for candidate in candidates]
