from datetime import timedelta

import pytest

from nodekit import Percentage, Quantity, Signal, Threshold, parse_thresholds
from tests.builders import Gi, Mi, places, refusal

MEMORY = "memory.available"


def test_each_signal_names_its_resource():
    assert {str(signal): signal.resource for signal in Signal} == {
        "memory.available": "memory",
        "allocatableMemory.available": "memory",
        "nodefs.available": "ephemeral-storage",
        "imagefs.available": "ephemeral-storage",
        "containerfs.available": "ephemeral-storage",
        "nodefs.inodesFree": "inodes",
        "imagefs.inodesFree": "inodes",
        "containerfs.inodesFree": "inodes",
        "pid.available": "pids",
    }


def test_the_default_hard_set():
    assert list(map(str, parse_thresholds())) == [
        "memory.available<100Mi",
        "nodefs.available<10%",
        "nodefs.inodesFree<5%",
        "imagefs.available<15%",
        "imagefs.inodesFree<5%",
    ]


@pytest.mark.parametrize(
    ("value", "amount"),
    [
        pytest.param("500Mi", 500 * Mi, id="a quantity ignores the capacity"),
        pytest.param(1000, 1000, id="a number"),
        pytest.param("10%", 10737418400, id="a percentage passes through a 32-bit float"),
        pytest.param("25%%", 25 * Gi, id="every trailing percent sign is dropped"),
        pytest.param("0.0%", 0, id="0.0% is a threshold"),
        pytest.param("100.0%", 100 * Gi, id="and so is 100.0%"),
    ],
)
def test_amounts_of_100_gibibytes(value, amount):
    (threshold,) = parse_thresholds(hard={MEMORY: value})
    assert threshold.amount(100 * Gi).value == amount


@pytest.mark.parametrize("off", ["0%", "100%"])
def test_two_spellings_switch_a_threshold_off_and_then_it_needs_no_grace_period(off):
    assert parse_thresholds(hard={MEMORY: off}, soft={MEMORY: off}) == ()


def test_grace_attaches_to_the_soft_threshold_and_reclaim_to_both():
    hard, soft = parse_thresholds(
        hard={MEMORY: "100Mi"},
        soft={MEMORY: "5%"},
        grace_periods={MEMORY: timedelta(seconds=90), "pid.available": "1s"},
        minimum_reclaim={MEMORY: "1Gi", "pid.available": "200%"},
    )
    assert hard == Threshold(MEMORY, "100Mi", minimum_reclaim=Quantity("1Gi"))
    assert soft == Threshold(MEMORY, Percentage("5%"), grace_period=90, minimum_reclaim="1Gi")
    assert (hard.is_hard, soft.is_hard) == (True, False)


def test_a_soft_threshold_with_no_grace_is_hard():
    (threshold,) = parse_thresholds(hard={}, soft={MEMORY: "1Gi"}, grace_periods={MEMORY: "0s"})
    assert threshold.is_hard


@pytest.mark.parametrize(
    ("argument", "value", "code"),
    [
        ("hard", "lots", "bad-quantity"),
        ("hard", "0", "quantity-out-of-range"),
        ("hard", "-1Gi", "quantity-out-of-range"),
        ("hard", "10 %", "bad-percentage"),
        ("hard", "nan%", "bad-percentage"),
        ("hard", "1e999%", "bad-percentage"),
        ("hard", "101%", "percentage-out-of-range"),
        ("hard", "-1%", "percentage-out-of-range"),
        ("grace_periods", "1d", "bad-duration"),
        ("grace_periods", "-1s", "negative-grace-period"),
        ("minimum_reclaim", "0%", "percentage-out-of-range"),
        ("minimum_reclaim", "-1", "quantity-out-of-range"),
    ],
)
def test_bad_values_are_quoted(argument, value, code):
    error = refusal(parse_thresholds, **{argument: {MEMORY: value}})
    assert error.code == code
    assert f"got {value!r}" in str(error)


def test_all_problems_are_reported_in_the_kubelets_order():
    error = refusal(
        parse_thresholds,
        hard={"memory.free": "lots"},
        soft={MEMORY: "1Gi"},
        minimum_reclaim={MEMORY: "x"},
    )
    codes = [problem.code for problem in error.problems]
    assert list(zip(places(error), codes, strict=True)) == [
        ("evictionHard.memory.free", "unknown-signal"),
        ("evictionMinimumReclaim.memory.available", "bad-quantity"),
        ("evictionSoftGracePeriod.memory.available", "missing-grace-period"),
    ]
    assert MEMORY in error.problems[0].message
