from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodekit import Duration
from tests.builders import refusal


@pytest.mark.parametrize(
    ("value", "text"),
    [
        pytest.param(180, "3m0s", id="an integer is seconds"),
        pytest.param(0.1, "100ms", id="a float is seconds"),
        pytest.param(-1.5, "-1.5s", id="negative"),
        pytest.param(timedelta(days=1, microseconds=1), "24h0m0.000001s", id="a timedelta"),
        pytest.param(timedelta(days=100_000, microseconds=1), "2400000h0m0.000001s", id="exactly"),
        pytest.param(Duration("90s"), "1m30s", id="another duration"),
    ],
)
def test_what_goes_in(value, text):
    assert str(Duration(value)) == text


@pytest.mark.parametrize(
    ("value", "code"),
    [
        pytest.param("30", "missing-unit", id="text needs a unit"),
        pytest.param("1d", "unknown-unit", id="days"),
        pytest.param(True, "invalid-duration", id="a boolean"),
        pytest.param(None, "invalid-duration", id="None"),
        pytest.param(float("nan"), "invalid-duration", id="not a number"),
        pytest.param(1e308, "invalid-duration", id="a float that overflows"),
        pytest.param(10**5000, "invalid-duration", id="an integer too long to print"),
        pytest.param(timedelta.max, "invalid-duration", id="beyond 64 bits"),
        pytest.param("9" * 100_000 + "s", "invalid-duration", id="very long text"),
    ],
)
def test_refused_with_a_short_message(value, code):
    error = refusal(Duration, value)
    assert error.code == code
    assert len(str(error)) < 250


def test_units_and_comparisons():
    assert (Duration("1.5ms").seconds, Duration("1999ns").total_microseconds) == (0.0015, 1)
    assert len({Duration("1m"), Duration(60), Duration(timedelta(minutes=1))}) == 1
    assert Duration("59s") < Duration("1m")
    assert [bool(Duration(text)) for text in ("0s", "1ns")] == [False, True]


@given(st.integers(-(2**63), 2**63 - 1))
def test_text_reads_back_as_the_same_length(nanos):
    assert Duration(str(Duration(f"{nanos}ns"))).nanos == nanos
