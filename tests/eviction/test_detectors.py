"""Pressure and swap as reasons to evict, by the rules that oomd documents."""

import json

import pytest

from nodekit import ParseError
from nodekit.eviction import (
    Detector,
    EvictionManager,
    FastestGrowth,
    Settings,
    highest_pressure,
    pressure_above,
    pressure_rising,
    rank,
    swap_low,
)
from nodekit.testing import pod, pod_stats, summary
from tests.builders import Gi, Mi
from tests.eviction.scenes import CRITICAL, DISK, HARD, PODS, SOFT, manager, names, reading, victims

ALWAYS = Detector("always", lambda summary: "it is so")


def psi(avg10, avg60=0, line="full"):
    return None if avg10 is None else {line: {"avg10": avg10, "avg60": avg60}}


def stalling(name, *averages, memory=Mi):
    return pod_stats(name) | {"memory": {"workingSetBytes": memory, "psi": psi(*averages)}}


def evicts_at(detector, readings, *, every=10):
    node = manager(detectors=[detector])
    timed = ((index * every, each) for index, each in enumerate(readings))
    return [now for now, each in timed if node.decide(PODS, each, now=now).evictions]


@pytest.mark.parametrize(
    ("avg10", "times"),
    [
        pytest.param([61] * 4, [30], id="over 60 for 30 seconds"),
        pytest.param([60] * 5, [], id="at 60 is not over it"),
        pytest.param([61, 61, 60, 61, 61, 61, 61], [60], id="a dip restarts the wait"),
        pytest.param([61, 61, None, 61, 61, 61, 61], [60], id="so does an unknown reading"),
        pytest.param([None] * 5, [], id="unknown pressure evicts nobody"),
    ],
)
def test_pressure_above(avg10, times):
    readings = [reading(psi=psi(value), pagesScanned=i) for i, value in enumerate(avg10)]
    assert evicts_at(pressure_above(), readings) == times


@pytest.mark.parametrize(
    ("scanned", "required", "times"),
    [
        pytest.param([0, 0, 0, 0, 0, 0, 9], True, [30], id="just now"),
        pytest.param([0, 0, 0, 0, 0, 9, 9], True, [30], id="5 seconds ago"),
        pytest.param([0, 0, 0, 9, 9, 9, 9], True, [], id="15 seconds ago"),
        pytest.param([9] * 7, True, [], id="never"),
        pytest.param([None] * 7, True, [], id="unknown"),
        pytest.param([9] * 7, False, [30], id="never, but that is not required"),
    ],
)
def test_pressure_above_needs_the_kernel_to_have_scanned_pages_lately(scanned, required, times):
    readings = [reading(psi=psi(90), pagesScanned=count) for count in scanned]
    assert evicts_at(pressure_above(require_reclaim=required), readings, every=5) == times


@pytest.mark.parametrize(
    "detector", [pressure_above(require_reclaim=False), pressure_rising()], ids=lambda d: d.name
)
@pytest.mark.parametrize(("line", "times"), [("full", [30]), ("some", [])])
def test_only_the_full_line_counts(detector, line, times):
    assert evicts_at(detector, [reading(psi=psi(99, 99, line))] * 4) == times


@pytest.mark.parametrize(
    ("avg10", "avg60", "times"),
    [
        pytest.param([0, 0, 70, 80], [61] * 4, [30], id="avg60 over for 30 seconds, avg10 now"),
        pytest.param([80] * 4, [60] * 4, [], id="avg60 at the threshold"),
        pytest.param([80] * 4, [61, 50, 61, 61], [], id="avg60 dipped"),
        pytest.param([60] * 4, [61] * 4, [], id="avg10 at the threshold"),
        pytest.param([100, 100, 100, 85], [61] * 4, [30], id="avg10 is 0.85 of the last"),
        pytest.param([100, 100, 100, 84], [61] * 4, [], id="avg10 is falling faster"),
        pytest.param([None] * 4, [None] * 4, [], id="unknown"),
    ],
)
def test_pressure_rising(avg10, avg60, times):
    readings = [reading(psi=psi(*pair)) for pair in zip(avg10, avg60, strict=True)]
    assert evicts_at(pressure_rising(), readings) == times


@pytest.mark.parametrize(
    ("detector", "free", "used", "times"),
    [
        pytest.param(swap_low(), 99, 901, [0], id="under a tenth is free"),
        pytest.param(swap_low(), 100, 900, [], id="a tenth is free"),
        pytest.param(swap_low("50%"), 499, 501, [0], id="another share"),
        pytest.param(swap_low(), 0, 0, [], id="no swap"),
        pytest.param(swap_low(), None, 900, [], id="unknown"),
    ],
)
def test_swap_low(detector, free, used, times):
    swap = {"swapAvailableBytes": free, "swapUsageBytes": used}
    usage = [pod_stats("big", swap={"swapUsageBytes": 1})]
    assert evicts_at(detector, [reading(swap=swap, pods=usage)]) == times


def test_low_swap_evicts_the_pod_with_the_most_swap():
    usage = [
        pod_stats("big", working_set_bytes=Gi),
        pod_stats("small", swap={"swapUsageBytes": Mi}),
    ]
    stats = reading(swap={"swapAvailableBytes": Mi, "swapUsageBytes": Gi}, pods=usage)
    decision = manager(detectors=[swap_low()]).decide(PODS, stats, now=0)
    assert victims(decision) == ["small"]
    assert str(decision.reason) == "swap-low: 1Mi of swap is free, which is under 10%"
    assert json.loads(json.dumps(decision.to_dict())) == decision.to_dict()


def test_pressure_ranks_by_the_mean_of_avg10_and_avg60_and_unknown_is_not_zero():
    averages = {"a-unknown": [None], "calm": [0, 0], "spike": [90, 0], "steady": [50, 50]}
    averages["past"] = [0, 80]
    stats = summary(*(stalling(name, *pair) for name, pair in averages.items()))
    ranking = rank(map(pod, averages), stats, order=[highest_pressure])
    assert names(ranking) == ["steady", "spike", "past", "calm", "a-unknown"]


def test_pressure_evicts_the_pod_that_stalls_most_unless_it_is_critical():
    pods = [*PODS, pod("agent", priority=CRITICAL)]
    usage = [stalling("agent", 99, 99), stalling("big", 1, 1, memory=Gi), stalling("small", 50, 50)]
    node = manager(detectors=[pressure_rising(duration=0)])
    decision = node.decide(pods, reading(psi=psi(70, 70), pods=usage), now=0)
    assert (victims(decision), names(decision.spared)) == (["small"], ["agent"])


@pytest.mark.parametrize(
    ("usage", "ratio"),
    [
        pytest.param([400], 1, id="the average starts at the first reading, not at zero"),
        pytest.param([400, 800], 800 / 500, id="a quarter of it is the new reading"),
        pytest.param([400, 800, 100], 100 / 400, id="three quarters are the old average"),
        pytest.param([400, None, 800], 1, id="a pod that was gone starts afresh"),
    ],
)
def test_growth_is_usage_over_its_moving_average(usage, ratio):
    key = FastestGrowth()
    for each in usage:
        key = key.after(stats := summary() if each is None else summary(web=each))
    (candidate,) = rank([pod("web")], stats, order=[key])
    assert candidate.key == (pytest.approx(-ratio),)


def test_the_manager_follows_growth_from_before_there_is_pressure():
    node = manager(HARD, orders={"memory.available": [FastestGrowth()]})
    for now, (left, small) in enumerate([(Gi, Mi), (Gi, Mi), (0, 9 * Mi)]):
        usage = [
            pod_stats("big", working_set_bytes=Gi + now * 100 * Mi),
            pod_stats("small", working_set_bytes=small),
        ]
        decision = node.decide(PODS, reading(left, pods=usage), now=now)
    assert victims(decision) == ["small"]
    assert str(decision.evictions[0].reason).endswith("before big: faster growth")


def test_a_detector_pauses_for_15_seconds_after_a_kill():
    assert evicts_at(ALWAYS, [reading()] * 31, every=1) == [0, 15, 30]


def test_a_detector_does_not_act_twice_on_one_reading():
    assert evicts_at(ALWAYS, [reading(at=0), reading(at=0), reading(at=1)], every=20) == [0, 40]


def test_a_thresholds_eviction_pauses_a_detector_but_nothing_pauses_a_threshold():
    node = manager(HARD, detectors=[ALWAYS])
    passes = [(0, 0), (1, 0), (15, Gi), (16, Gi)]
    codes = [node.decide(PODS, reading(left), now=now).reason.code for now, left in passes]
    assert codes == ["threshold", "threshold", "detector-waiting", "detector"]


@pytest.mark.parametrize(
    ("threshold", "code"),
    [
        pytest.param(HARD, "threshold", id="hard memory goes before it"),
        pytest.param(SOFT, "detector", id="soft memory goes after it"),
        pytest.param(DISK, "detector", id="disk goes after it"),
    ],
)
def test_a_detector_beside_a_threshold_that_is_due(threshold, code):
    detector = Detector("slow", ALWAYS.check, duration="30s")
    node = manager(threshold, detectors=[detector], max_pod_grace_seconds=20)
    node.decide(PODS, reading(0, disk=0), now=0)
    decision = node.decide(PODS, reading(0, disk=0), now=30)
    (eviction,) = decision.evictions
    assert (decision.reason.code, eviction.grace_seconds) == (code, 1)


def test_a_users_detector_has_its_own_wait_order_condition_and_words():
    def forking(summary):
        return summary.node.pids.used_pids > 500 and "too many threads"

    def last_by_name(measured):
        return -ord(measured.pod.name[0])

    own = Detector("forks", forking, duration="5s", ranks_by="pid.available", order=[last_by_name])
    node = manager(detectors=[own])
    passes = [(0, 900), (5, 100), (10, 100)]
    calm, waiting, due = (node.decide(PODS, reading(pids=left), now=now) for now, left in passes)
    assert (calm.conditions, waiting.conditions) == ((), ("PIDPressure",))
    assert [victims(each) for each in (calm, waiting, due)] == [[], [], ["small"]]
    assert (
        due.evictions[0].message == "The node was low on resource: pids. forks: too many threads. "
    )


def test_a_users_confirmation_sees_the_last_minute_and_can_refuse():
    seen = []
    detector = Detector("own", ALWAYS.check, confirm=seen.append)
    assert evicts_at(detector, [reading()] * 5, every=30) == []
    assert [each.time for each in seen[-1]] == [60, 90, 120]


def test_an_eviction_that_follows_reclaim_pauses_detectors_too():
    node = manager(DISK, detectors=[Detector("own", lambda summary: "it is so", duration="1s")])
    asked = node.decide(PODS, reading(disk=0), now=0)
    assert victims(node.finish(asked, reading(disk=0))) == ["big"]
    assert [now for now in (1, 14, 15) if node.decide(PODS, reading(), now=now).evictions] == [15]


@pytest.mark.parametrize(
    "broken",
    [
        Detector("check", lambda stats: stats.nope),
        Detector("confirm", ALWAYS.check, confirm=lambda history: history.nope),
        Detector("key", ALWAYS.check, order=[lambda usage: usage.nope]),
    ],
)
def test_a_strict_manager_raises_what_another_notes(broken):
    settings = Settings(detectors=[broken])
    assert EvictionManager(settings).decide(PODS, reading(), now=0).notes
    with pytest.raises(AttributeError, match="nope"):
        EvictionManager(settings, strict=True).decide(PODS, reading(), now=0)


def test_a_strict_manager_catches_a_misspelt_name():
    strict = EvictionManager(strict=True)
    for sound in (summary(big=1), summary(big=1, small=1, gone=1)):
        assert strict.decide(PODS, sound, now=0).reason.code == "no-pressure"
    with pytest.raises(ParseError, match=r"default/small.*default/smal'"):
        strict.decide(PODS, summary(big=1, smal=1), now=0)


@pytest.mark.parametrize(
    ("scans", "code", "says"), [(0, "detector-waiting", "not confirmed"), (5, "detector", "99")]
)
def test_pressure_waits_for_its_duration_and_then_for_reclaim(scans, code, says):
    node = manager(detectors=[pressure_above()])
    early, late = (
        node.decide(PODS, summary(big=1, pressure_percent=99, pages_scanned=n), now=now).reason
        for now, n in [(0, 0), (30, scans)]
    )
    assert "too soon" in str(early)
    assert (late.code, says in str(late)) == (code, True)
