"""What the manager adds to the kubelet's behaviour, which the conformance cases cover."""

import itertools
import json

import pytest

from nodekit import Threshold, config
from nodekit.eviction import (
    Rules,
    Settings,
    check_thresholds,
    largest_usage,
    observe,
    rank,
    victims_to_free,
)
from nodekit.testing import pod, pod_stats, summary
from nodekit.testing._pods import resources
from tests.builders import Gi, Mi, refusal
from tests.eviction.scenes import (
    CRITICAL,
    DISK,
    HARD,
    PODS,
    SOFT,
    USAGE,
    manager,
    names,
    reading,
    victims,
)

PIDS = Threshold("pid.available", "100")
SOFT_DISK = Threshold("nodefs.available", "5Gi", grace_period="30s")
WITH_AGENT = [*PODS, pod("agent", priority=CRITICAL)]


@pytest.mark.parametrize(
    ("thresholds", "starved", "grace"),
    [
        pytest.param([HARD, DISK, PIDS], "memory.available", 1, id="memory before disk and pids"),
        pytest.param([HARD, SOFT], "memory.available", 1, id="hard memory before soft memory"),
        pytest.param([SOFT, PIDS], "memory.available", 20, id="soft memory before hard pids"),
        pytest.param([SOFT_DISK, PIDS], "pid.available", 1, id="hard pids before soft disk"),
    ],
)
def test_which_of_several_due_thresholds_is_acted_on(thresholds, starved, grace):
    short = reading(50 * Mi, disk=0, pids=5)
    for order in itertools.permutations(thresholds):
        node = manager(*order, max_pod_grace_seconds=20)
        node.decide(PODS, short, now=0)
        decision = node.decide(PODS, short, now=30)
        (eviction,) = decision.evictions
        assert (decision.starved, eviction.grace_seconds) == (starved, grace)


@pytest.mark.parametrize(
    ("pods", "readings", "code", "says"),
    [
        (PODS, [reading()], "no-pressure", "no threshold is met"),
        (
            PODS,
            [{"node": {}}] * 2,
            "no-pressure",
            "no threshold is known to be met; not observed: memory.available",
        ),
        (PODS, [None], "no-stats", "the stats could not be read, so nothing changes"),
        (
            PODS,
            [reading(400 * Mi)] * 2,
            "grace-period",
            "memory.available<500Mi for 30s: 100Mi short, met for 10s, "
            "which is inside the grace period",
        ),
        (
            PODS,
            [reading(60 * Mi, at=0)] * 2,
            "stale-stats",
            "memory.available<100Mi: 40Mi short, met for 10s, "
            "but the reading is no newer than the last",
        ),
        (
            [],
            [reading(60 * Mi)],
            "no-victim",
            "memory.available<100Mi: 40Mi short, met for 0s, but no pod may be evicted",
        ),
    ],
    ids=[
        "enough left",
        "not observed",
        "no stats",
        "inside the grace period",
        "an old reading",
        "no pods",
    ],
)
def test_a_pass_that_evicts_nobody_says_why(pods, readings, code, says):
    node = manager(HARD, SOFT)
    *_, last = (node.decide(pods, each, now=10 * i) for i, each in enumerate(readings))
    assert (last.reason.code, str(last), last.evictions) == (code, says, ())
    assert json.loads(json.dumps(last.to_dict()))["reason"]["code"] == code


@pytest.fixture
def decision():
    """The critical pod has no stats, and so ranks first."""
    return manager(HARD, SOFT).decide(WITH_AGENT, reading(60 * Mi), now=0)


def test_a_decision_holds_all_that_led_to_it(decision):
    assert victims(decision) == ["big"]
    assert names(decision.ranking) == ["agent", "big", "small"]
    assert names(decision.spared) == ["agent"]
    assert decision.conditions == ("MemoryPressure",)
    assert [(each.threshold, each.headroom, each.is_due) for each in decision.thresholds] == [
        (HARD, -40 * Mi, True),
        (SOFT, -440 * Mi, False),
    ]


def test_a_decision_prints_its_cause_its_victim_and_who_was_spared(decision):
    assert str(decision).splitlines() == [
        "memory.available<100Mi: 40Mi short, met for 0s",
        "evict default/big: uses 2Gi, requests 0, priority 0; "
        "before small: more usage minus request",
        "spared default/agent: it is critical",
    ]


def test_a_decision_as_json(decision):
    document = decision.to_dict()
    assert json.loads(json.dumps(document)) == document
    (eviction,) = document.pop("evictions")
    assert eviction.pop("reason")["code"] == "largest_excess"
    assert eviction == {
        "namespace": "default",
        "name": "big",
        "uid": "uid-big",
        "grace_seconds": 1,
        "message": "The node was low on resource: memory. "
        "Threshold quantity: 100Mi, available: 60Mi. ",
        "is_disruption": True,
        "annotations": {
            "starved_resource": "memory",
            "offending_containers": "",
            "offending_containers_usage": "",
        },
    }
    assert document.pop("thresholds")[1] == {
        "signal": "memory.available",
        "threshold": "500Mi",
        "grace_period_seconds": 30,
        "available": 60 * Mi,
        "capacity": 8 * Gi,
        "headroom": -440 * Mi,
        "met": True,
        "met_for_seconds": 0,
    }
    assert [entry["name"] for entry in document.pop("ranking")] == ["agent", "big", "small"]
    assert document.pop("reason")["code"] == "threshold"
    assert document == {
        "reclaim": [],
        "starved": "memory.available",
        "memory_headroom": -440 * Mi,
        "conditions": ["MemoryPressure"],
        "spared": ["default/agent"],
        "notes": [],
    }


def test_a_critical_pod_behind_the_victim_was_not_spared():
    usage = [*USAGE, pod_stats("agent", working_set_bytes=1)]
    decision = manager(HARD).decide(WITH_AGENT, reading(0, pods=usage), now=0)
    assert (names(decision.ranking), decision.spared) == (["big", "small", "agent"], ())


def test_pods_over_their_storage_limits_all_go_and_each_is_told_why():
    pods = [pod(name, limits="ephemeral-storage=1Gi") for name in "ba"]
    usage = [pod_stats(name, **{"ephemeral-storage": {"usedBytes": 2 * Gi}}) for name in "ba"]
    decision = manager().decide(pods, reading(pods=usage), now=0)
    assert str(decision).splitlines() == [
        "pods over a storage limit: 2",
        "evict default/a: the pod uses 2Gi, over its storage limit of 1Gi",
        "evict default/b: the pod uses 2Gi, over its storage limit of 1Gi",
    ]
    assert json.loads(json.dumps(decision.to_dict())) == decision.to_dict()


def test_a_shortage_of_disk_asks_for_reclaim_before_any_pod():
    asked = manager(DISK).decide(PODS, reading(disk=0), now=0)
    assert (asked.reclaim, asked.evictions) == (("containers", "images"), ())
    assert json.loads(json.dumps(asked.to_dict()))["reclaim"] == ["containers", "images"]


@pytest.mark.parametrize(
    ("after", "code", "evicted"),
    [
        pytest.param(reading(disk=2 * Gi), "reclaimed", [], id="enough was freed"),
        pytest.param(reading(disk=0), "threshold", ["big"], id="nothing was freed"),
        pytest.param(reading(disk=2 * Gi - 1), "threshold", ["big"], id="under minimum reclaim"),
        pytest.param(None, "threshold", ["big"], id="the second read failed"),
    ],
)
def test_finishing_a_pass_after_reclaim(after, code, evicted):
    node = manager(Threshold("nodefs.available", "1Gi", minimum_reclaim="1Gi"))
    finished = node.finish(node.decide(PODS, reading(disk=0), now=0), after)
    assert (finished.reason.code, victims(finished), finished.reclaim) == (code, evicted, ())
    assert finished.conditions == ("DiskPressure",)


def test_only_a_request_to_reclaim_can_be_finished(decision):
    assert "a decision that asks for reclaim" in str(refusal(manager().finish, decision, reading()))


@pytest.mark.parametrize(
    ("threshold", "headroom", "says"),
    [
        (HARD, 924 * Mi, "memory.available<100Mi: 924Mi of headroom"),
        (Threshold("memory.available", "1Gi"), 0, "memory.available<1Gi: 0 of headroom"),
        (Threshold("memory.available", "25%"), -Gi, "memory.available<25%: 1Gi short"),
        (PIDS, 800, "pid.available<100: 800 of headroom"),
        (Threshold("imagefs.available", "15%"), None, "imagefs.available<15%: not observed"),
    ],
    ids=["above", "at the floor", "a share of capacity", "a count", "unknown"],
)
def test_checking_a_threshold(threshold, headroom, says):
    (status,) = check_thresholds(reading(Gi), settings=Settings(thresholds=[threshold]))
    assert (status.headroom, str(status), status.is_met) == (headroom, says, "short" in says)


@pytest.mark.parametrize(
    ("thresholds", "headroom"),
    [
        pytest.param([HARD, SOFT], 524 * Mi, id="the nearest threshold counts, soft or hard"),
        pytest.param([HARD, PIDS], 924 * Mi, id="other resources do not count"),
        pytest.param([Threshold("memory.available", "2Gi")], -Gi, id="negative once met"),
        pytest.param([Threshold("allocatableMemory.available", "1Gi")], None, id="not observed"),
        pytest.param([], None, id="no threshold"),
    ],
)
def test_memory_headroom(thresholds, headroom):
    assert manager(*thresholds).decide(PODS, reading(Gi), now=0).memory_headroom == headroom


@pytest.mark.parametrize(
    ("amount", "gone", "shortfall", "says"),
    [
        (0, [], 0, "evicting nobody frees 0"),
        ("2Gi", ["big"], 0, "evicting default/big frees 2Gi"),
        (2 * Gi + 1, ["big", "small"], 0, "evicting default/big, default/small frees 3Gi"),
        (
            "4Gi",
            ["big", "small"],
            Gi,
            "evicting default/big, default/small frees 3Gi, which is 1Gi short",
        ),
    ],
    ids=["nothing", "exactly one pod", "a byte more", "more than all but the critical pod use"],
)
def test_who_would_go_to_free_an_amount(amount, gone, shortfall, says):
    ranking = rank(WITH_AGENT, summary(agent=4 * Gi, big=2 * Gi, small=Gi), order=[largest_usage])
    relief = victims_to_free(amount, iter(ranking))
    assert (names(relief.victims), relief.shortfall, str(relief)) == (gone, shortfall, says)
    assert [each["name"] for each in json.loads(json.dumps(relief.to_dict()))["victims"]] == gone


def test_a_users_sort_key_picks_the_victim_for_its_signal_alone():
    def smallest_first(measured):
        return measured.usage

    def decide(signal):
        return manager(HARD, orders={signal: [smallest_first]}).decide(PODS, reading(0), now=0)

    (eviction,) = decide("memory.available").evictions
    assert (eviction.pod.name, eviction.reason.code) == ("small", "smallest_first")
    assert victims(decide("pid.available")) == ["big"]


def on_disk(name, **rootfs):
    return pod_stats(name, containers=[{"name": "app", "rootfs": rootfs}])


def victim_of(threshold, pods, stats, rules, *, after=None):
    node = manager(threshold, rules=rules)
    decision = node.decide(pods, stats, now=0)
    return victims(node.finish(decision, after) if decision.reclaim else decision)


def test_counting_inodes_evicts_the_pod_that_has_them():
    pods = [pod("millions", requests="ephemeral-storage=1Gi"), pod("ten")]
    usage = [on_disk("millions", inodesUsed=5_000_000), on_disk("ten", inodesUsed=10)]
    stats = {"node": {"fs": {"inodesFree": 1, "inodes": 6_000_000}}, "pods": usage}
    scene = Threshold("nodefs.inodesFree", "5%"), pods, stats
    assert victim_of(*scene, Rules()) == ["ten"]
    assert victim_of(*scene, Rules(count_inodes=True)) == ["millions"]


def test_pod_level_resources_need_not_hide_storage_requests():
    pods = [
        pod("within", requests="ephemeral-storage=10Gi", resources=resources("cpu=1")),
        pod("over", requests="ephemeral-storage=1Gi"),
    ]
    usage = [on_disk("within", usedBytes=5 * Gi), on_disk("over", usedBytes=3 * Gi)]
    scene = DISK, pods, reading(disk=0, pods=usage)
    assert victim_of(*scene, Rules()) == ["within"]
    assert victim_of(*scene, Rules(container_storage_requests=True)) == ["over"]


@pytest.mark.parametrize(
    ("starved_only", "disk_after", "evicted"),
    [
        pytest.param(False, 9 * Gi, ["big"], id="the kubelet evicts for disk that is free again"),
        pytest.param(True, 9 * Gi, [], id="the option does not"),
        pytest.param(True, 0, ["big"], id="the option still evicts for a full disk"),
    ],
)
def test_reclaim_beside_a_soft_memory_threshold_in_its_grace(starved_only, disk_after, evicted):
    node = manager(DISK, SOFT, rules=Rules(recheck_starved_only=starved_only))
    asked = node.decide(PODS, reading(400 * Mi, disk=0), now=0)
    assert victims(node.finish(asked, reading(400 * Mi, disk=disk_after))) == evicted


@pytest.mark.parametrize(
    ("rules", "available", "evicted"),
    [
        pytest.param(Rules(), 8234 * Mi, [], id="the kubelet counts them as available"),
        pytest.param(
            Rules(subtract_hugepage_bytes="8Gi"), 42 * Mi, ["big"], id="the option does not"
        ),
    ],
)
def test_huge_pages(rules, available, evicted):
    """kubernetes/kubernetes#137984"""
    stats = reading(16 * Gi - 8150 * Mi, workingSetBytes=8150 * Mi)
    assert observe(stats, rules=rules)["memory.available"].available == available
    assert victim_of(HARD, PODS, stats, rules) == evicted


@pytest.mark.parametrize(
    ("ignore", "cache", "available", "evicted"),
    [
        pytest.param(False, 6 * Gi, 0, ["big"], id="the kubelet counts it as used"),
        pytest.param(True, 6 * Gi, 6 * Gi, [], id="the option does not"),
        pytest.param(True, None, 0, ["big"], id="unless the stats do not say how much there is"),
    ],
)
def test_active_page_cache(ignore, cache, available, evicted):
    """kubernetes/kubernetes#43916"""
    stats, rules = reading(0, activeFileBytes=cache), Rules(ignore_page_cache=ignore)
    assert observe(stats, rules=rules)["memory.available"].available == available
    assert victim_of(HARD, PODS, stats, rules) == evicted


def test_without_page_cache_a_pod_that_only_reads_files_is_not_the_victim():
    reader = pod_stats("big") | {"memory": {"workingSetBytes": 7 * Gi, "activeFileBytes": 6 * Gi}}
    scene = HARD, PODS, reading(0, pods=[reader, pod_stats("small", working_set_bytes=2 * Gi)])
    assert victim_of(*scene, Rules()) == ["big"]
    assert victim_of(*scene, Rules(ignore_page_cache=True)) == ["small"]


@pytest.mark.parametrize(("merge", "met"), [(False, []), (True, ["nodefs.available"])])
def test_one_hard_threshold_leaves_a_full_disk_unwatched_unless_defaults_are_merged(merge, met):
    """kubernetes/website#36960"""
    fields = {"evictionHard": {"memory.available": "200Mi"}, "mergeDefaultEvictionSettings": merge}
    read = config.KubeletConfig.from_object(fields)
    found = check_thresholds(reading(disk=0), settings=read.eviction)
    assert [each.threshold.signal for each in found if each.is_met] == met
    assert [note.code for note in read.notes] == ([] if merge else ["defaults-dropped"])
