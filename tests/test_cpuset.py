import operator
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodekit import CPUSet
from tests.builders import refusal

# Mostly small ids, so that sets overlap and have runs.
ids = st.frozensets(st.integers(0, 12) | st.sampled_from([63, 64, 65, 8191]))
ALGEBRA = [operator.and_, operator.or_, operator.xor, operator.sub]
COMPARISONS = [operator.le, operator.lt, operator.ge, operator.gt, operator.eq, operator.ne]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        pytest.param(3, "3", id="a number is one id, not a count or a mask"),
        pytest.param(range(4), "0-3", id="a range"),
        pytest.param({9: "a", 8: "b"}.keys(), "8-9", id="any iterable"),
        pytest.param(CPUSet("1,2"), "1-2", id="another set"),
        pytest.param("0-65535", "0-65535", id="every id"),
    ],
)
def test_what_goes_in(value, text):
    assert str(CPUSet(value)) == text


@pytest.mark.parametrize(
    "value",
    [
        pytest.param("0-99999999999", id="a range that would fill memory"),
        pytest.param("9" * 100_000, id="very long text"),
        pytest.param("65536", id="just past the last id"),
        pytest.param(range(10**12), id="a huge iterable"),
        pytest.param(10**5000, id="an integer too long to print"),
        pytest.param(-1, id="a negative id"),
        pytest.param(True, id="a boolean"),
        pytest.param(1.0, id="a float"),
        pytest.param(None, id="None"),
        pytest.param(b"0-3", id="bytes, which would iterate as ids"),
        pytest.param(["0", "1"], id="ids as text"),
    ],
)
def test_refused_with_a_short_message(value):
    assert len(str(refusal(CPUSet, value))) < 250


def test_an_error_quotes_the_text_and_says_what_would_work():
    message = str(refusal(CPUSet, "0, 1"))
    assert "got '0, 1'" in message
    assert "'0-3,8'" in message


@pytest.mark.parametrize("mask", [-1, 1 << 65536], ids=["negative", "too wide"])
def test_impossible_masks_are_refused(mask):
    assert "a mask of 0 or more" in str(refusal(CPUSet.from_mask, mask))


@pytest.mark.parametrize("stranger", [-1, 10**30, "1", None])
def test_what_is_no_cpu_is_no_member(stranger):
    assert stranger not in CPUSet("0-3")


def test_it_is_an_immutable_value():
    cpus = alias = CPUSet("0-1")
    cpus |= "5"
    assert (f"{alias:>5}", repr(cpus)) == ("  0-1", "CPUSet('0-1,5')")
    assert pickle.loads(pickle.dumps(cpus)) == cpus
    with pytest.raises(AttributeError):
        cpus.mask = 0


@given(ids)
def test_text_masks_and_members_read_back(members):
    cpus = CPUSet(members)
    assert CPUSet(str(cpus)) == CPUSet.from_mask(sum(1 << cpu for cpu in members)) == cpus
    assert (list(cpus), len(cpus), hash(cpus)) == (sorted(members), len(members), hash(members))
    assert {cpu for cpu in range(70) if cpu in cpus} == members - {8191}


@given(ids, ids)
def test_algebra_is_that_of_sets_with_text_or_a_set_on_either_side(a, b):
    left, right = CPUSet(a), CPUSet(b)
    for operation in ALGEBRA:
        for pair in [(left, right), (left, str(right)), (str(left), right), (left, b), (a, right)]:
            result = operation(*pair)
            assert (type(result), list(result)) == (CPUSet, sorted(operation(a, b)))


@given(ids, ids)
def test_comparisons_are_those_of_sets(a, other):
    for b in (other, a, a | other, a & other):
        assert CPUSet(a).isdisjoint(b) == a.isdisjoint(b)
        for compare in COMPARISONS:
            assert compare(CPUSet(a), CPUSet(b)) == compare(CPUSet(a), b) == compare(a, b)
            assert compare(a, CPUSet(b)) == compare(a, b)
