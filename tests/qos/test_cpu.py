import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodekit import qos
from tests.builders import refusal


@pytest.mark.parametrize(
    ("milli_cpu", "linear", "quadratic"),
    [(0, 1, 1), (100, 4, 17), (1000, 39, 100), (4000, 157, 303), (10**6, 10_000, 10_000)],
)
def test_both_weight_formulas_by_name(milli_cpu, linear, quadratic):
    """opencontainers/runc#4772"""
    shares = qos.milli_cpu_to_shares(milli_cpu)
    assert qos.shares_to_weight(shares, weight_formula="linear") == linear
    assert qos.shares_to_weight(shares, weight_formula="quadratic") == quadratic


def test_an_unknown_formula_is_refused_with_the_known_ones():
    assert "linear, quadratic" in str(refusal(qos.shares_to_weight, 2, weight_formula="cubic"))


@given(st.integers(2, 256_000))
def test_shares_read_back_as_the_request(milli_cpu):
    assert qos.shares_to_milli_cpu(qos.milli_cpu_to_shares(milli_cpu)) == milli_cpu


@given(st.integers(20, 10**6), st.sampled_from([50_000, 100_000, 1_000_000]))
def test_a_quota_reads_back_as_the_limit(milli_cpu, period):
    quota = qos.milli_cpu_to_quota(milli_cpu, period_us=period)
    assert qos.quota_to_milli_cpu(quota, period_us=period) == milli_cpu


@given(st.lists(st.integers(0, 300_000)), st.sampled_from(["linear", "quadratic"]))
def test_a_larger_request_never_weighs_less(requests, formula):
    shares = map(qos.milli_cpu_to_shares, sorted(requests))
    weights = [1, *(qos.shares_to_weight(each, weight_formula=formula) for each in shares), 10_000]
    assert weights == sorted(weights)
