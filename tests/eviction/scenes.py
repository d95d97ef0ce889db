"""Short ways to write a node under pressure, and to read what was decided."""

from datetime import timedelta

from nodekit import Threshold
from nodekit.eviction import EvictionManager, Settings
from nodekit.testing import FakeClock, pod, pod_stats, summary
from tests.builders import Gi, Mi

CRITICAL = 2_000_000_000
HARD = Threshold("memory.available", "100Mi")
SOFT = Threshold("memory.available", "500Mi", grace_period="30s")
DISK = Threshold("nodefs.available", "1Gi")

PODS = [pod("big"), pod("small")]
USAGE = [pod_stats("big", working_set_bytes=2 * Gi), pod_stats("small", working_set_bytes=100 * Mi)]


def reading(memory=4 * Gi, *, disk=50 * Gi, pids=900, at=None, pods=USAGE, swap=None, **extra):
    """What is left of 8Gi, 100Gi of disk and 1000 pids. Extra fields go in the `memory` block."""
    stats = summary(
        *pods,
        available_memory_bytes=memory,
        memory_bytes=max(memory, 8 * Gi),
        available_disk_bytes=disk,
        available_pids=pids,
        max_pids=1000,
        wall_time=None if at is None else FakeClock().wall_time() + timedelta(seconds=at),
    )
    stats["node"]["memory"] |= extra
    stats["node"]["swap"] = swap
    stats["node"].pop("runtime", None)  # So that imagefs is a signal that is not observed.
    return stats


def manager(*thresholds, **settings):
    return EvictionManager(Settings(thresholds=thresholds, **settings))


def victims(decision):
    return [eviction.pod.name for eviction in decision.evictions]


def names(candidates):
    return [candidate.pod.name for candidate in candidates]
