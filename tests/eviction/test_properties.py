"""What holds for any pods, thresholds and run of readings."""

import functools
import random
from typing import NamedTuple

from nodekit import Threshold
from nodekit.testing import pod, pod_stats
from tests.builders import Mi
from tests.eviction.scenes import CRITICAL, manager, reading, victims

SIGNALS = {"memory.available": "memory", "nodefs.available": "disk", "pid.available": "pids"}
SOFT_GRACE = 17
PROTECTED = [
    {"priority": CRITICAL},
    {"metadata": {"annotations": {"kubernetes.io/config.source": "file"}}},
    {"metadata": {"annotations": {"kubernetes.io/config.mirror": "hash"}}},
]
SEEDS = range(60)


class Pass(NamedTuple):
    now: int
    left: dict | None
    decision: object


def random_pod(rng, index):
    """Few distinct values, so that ties are common."""
    fields = {
        "requests": rng.choice(["", "memory=1Mi", "memory=2Mi ephemeral-storage=1Mi"]),
        "limits": rng.choice([""] * 5 + ["ephemeral-storage=1Mi"]),
    }
    if rng.random() < 0.3:
        return pod(f"critical-{index}", **fields, **rng.choice(PROTECTED))
    return pod(f"plain-{index}", **fields, priority=rng.choice([0, 0, -1, CRITICAL - 1]))


def random_usage(rng, name):
    disk = {"usedBytes": rng.choice([0, Mi, Mi, 2 * Mi])}
    return pod_stats(
        name,
        working_set_bytes=rng.choice([Mi, 2 * Mi]),
        containers=[{"name": "app", "rootfs": disk}],
        process_stats={"process_count": rng.choice([1, 2])},
        **{"ephemeral-storage": disk},
    )


@functools.cache
def history(seed, *, shuffled=False):
    """Return a random node's thresholds, and its passes."""
    rng, mixer = random.Random(seed), random.Random(seed)

    def given(items):
        return mixer.sample(items, len(items)) if shuffled else items

    pods = [random_pod(rng, index) for index in range(rng.randint(1, 7))]
    thresholds = [
        Threshold(signal, floor, grace_period=grace, minimum_reclaim=rng.choice([None, 100]))
        for signal in SIGNALS
        for floor, grace in [(100, 0), (500, rng.choice([5, 10, 30]))]
        if rng.random() < 0.6
    ]
    node, now, passes = manager(*thresholds, max_pod_grace_seconds=SOFT_GRACE), 0, []
    for _ in range(12):
        now += rng.choice([1, 5, 10])
        left = {name: rng.choice([99, 100, 499, 499, 499, 500, 900]) for name in SIGNALS.values()}
        usage = [random_usage(rng, each["metadata"]["name"]) for each in pods if rng.random() < 0.9]
        is_read = rng.random() < 0.9
        stats = reading(**left, at=now, pods=given(usage)) if is_read else None
        decision = node.decide(given(pods), stats, now=now)
        if decision.reclaim:
            decision = node.finish(decision, stats)
        passes.append(Pass(now, left if is_read else None, decision))
    return thresholds, passes


def evictions():
    found = [
        (seed, each, eviction)
        for seed in SEEDS
        for each in history(seed)[1]
        for eviction in each.decision.evictions
    ]
    assert len(found) > 100
    return found


def test_a_critical_pod_is_never_evicted():
    assert any(each.decision.spared for _, each, _ in evictions())
    for seed, _, eviction in evictions():
        assert eviction.pod.name.startswith("plain"), seed


def test_pressure_takes_at_most_one_pod_a_pass():
    for seed, each, eviction in evictions():
        assert not eviction.is_disruption or each.decision.evictions == (eviction,), seed


def test_a_soft_eviction_never_comes_inside_its_grace_period():
    soft = [(seed, each) for seed, each, one in evictions() if one.grace_seconds == SOFT_GRACE]
    assert len(soft) > 30
    for seed, last in soft:
        thresholds, passes = history(seed)
        signal = last.decision.starved
        (threshold,) = (t for t in thresholds if t.signal == signal and not t.is_hard)
        grace, since, was_due = threshold.grace_period.seconds, None, False
        for now, left, _ in (each for each in passes if each.left and each.now <= last.now):
            floor = 600 if was_due and threshold.minimum_reclaim else 500
            since = (since or now) if left[SIGNALS[signal]] < floor else None
            was_due = since is not None and now - since >= grace
        assert was_due, (seed, last.now)


def test_the_order_of_pods_and_stats_never_changes_the_victims():
    for seed in SEEDS:
        (_, plain), (_, mixed) = history(seed), history(seed, shuffled=True)
        assert [victims(p.decision) for p in plain] == [victims(p.decision) for p in mixed], seed
