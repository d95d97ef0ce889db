"""Precedence, and where each value came from."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodekit import NodekitError, ParseError
from nodekit.featuregates import FeatureGates, GateSpec, merge_overrides

GATES = FeatureGates(
    {
        "Child": GateSpec("alpha"),
        "Parent": GateSpec("alpha"),
        "Base": GateSpec("beta", default=True),
        "Top": GateSpec("beta", default=True),
        "Done": GateSpec("ga", default=True, locked=True),
    },
    dependencies={"Child": "Parent", "Top": "Base"},
)


@pytest.mark.parametrize(
    ("overrides", "merged"),
    [
        pytest.param([], {}, id="nothing"),
        pytest.param([{"A": True, "B": True}, "A=0"], {"A": False, "B": True}, id="flag over file"),
        pytest.param(["A=1,B=1", "", "B=0"], {"A": True, "B": False}, id="flags left to right"),
        pytest.param([{"A": "true"}], {"A": True}, id="a quoted boolean"),
    ],
)
def test_merging(overrides, merged):
    assert merge_overrides(*overrides) == merged


def test_merging_reports_all_that_is_unreadable_even_if_a_later_flag_replaces_it():
    with pytest.raises(ParseError) as caught:
        merge_overrides("A=yes", "B", "A=true,B=true")
    assert [problem.code for problem in caught.value.problems] == ["bad-bool", "missing-value"]


@pytest.mark.parametrize(
    ("file", "flag", "changed"),
    [
        pytest.param("Child=1", "Parent=1", {"Child", "Parent"}, id="a dependency met later"),
        pytest.param("Parent=1", "Child=1", {"Child", "Parent"}, id="a dependency met earlier"),
        pytest.param("Done=0", "Done=1", set(), id="a locked value that is replaced"),
        pytest.param("AllAlpha=1", "AllAlpha=0", set(), id="a group that is replaced"),
    ],
)
def test_sources_are_one_update(file, flag, changed):
    assert GATES.with_sources({"file": file, "flag": flag}).changed.keys() == changed


@pytest.mark.parametrize(
    ("file", "flag", "problems"),
    [
        ("Nope=1", "Done=0", [("unknown", "file"), ("locked", "flag")]),
        ("Base=maybe", "Base=1,Top", [("bad-bool", "file"), ("missing-value", "flag")]),
        (None, "", [("invalid", "file")]),
        ("Child=1", "Parent=0", [("dependency", "file")]),
        pytest.param("", "Base=0", [("dependency", "flag")], id="broken by what was turned off"),
        pytest.param("AllAlpha=1", "Parent=0", [("dependency", "file")], id="through a group"),
    ],
)
def test_a_problem_is_placed_under_its_source(file, flag, problems):
    with pytest.raises(ParseError) as caught:
        GATES.with_sources({"file": file, "flag": flag})
    assert [(problem.code, problem.where[0]) for problem in caught.value.problems] == problems


@pytest.mark.parametrize("sources", ["Child=true", [("file", {})], {1: {}}])
def test_sources_need_names(sources):
    with pytest.raises(ParseError, match="expected a"):
        GATES.with_sources(sources)


@pytest.mark.parametrize(
    ("name", "source", "sentence"),
    [
        ("Child", "--flag", "Child is off: set by name in --flag"),
        ("Parent", "{file}", "Parent is on: set by AllAlpha in {file}"),
        ("Base", None, "Base is on: the default at stage beta"),
    ],
)
def test_a_state_names_its_source(name, source, sentence):
    gates = GATES.with_overrides("AllAlpha=1,Child=1", source="{file}")
    state = gates.with_overrides("Child=0", source="--flag").explain(name)
    assert (state.source, state.to_dict()["source"], str(state)) == (source, source, sentence)


def test_a_gate_keeps_the_source_of_the_value_that_it_keeps():
    gates = GATES.with_overrides("AllAlpha=1", source="a").with_overrides("AllAlpha=0", source="b")
    assert (gates.explain("AllAlpha").source, gates.explain("Child").source) == ("b", "a")


def test_a_check_applies_what_is_allowed_and_returns_the_rest():
    check = GATES.check_sources({"file": "Nope=1,Done=0,Child=1"})
    assert [(p.gate, p.reason.code, p.source) for p in check.problems] == [
        ("Nope", "unknown", "file"),
        ("Done", "locked", "file"),
        ("Child", "dependency", "file"),
    ]
    assert (check.ok, check.gates.overrides) == (False, {"Child": True})


NAMES = st.text("ABab09_-.é{}%", min_size=1)
TEXT = st.lists(st.sampled_from([*GATES, *",= 10{", "true"]) | st.text(max_size=3)).map("".join)
KEYS = st.none() | st.integers() | TEXT
ANYTHING = KEYS | st.dictionaries(KEYS, KEYS | st.booleans()) | st.lists(TEXT)


@given(st.dictionaries(NAMES, st.booleans()))
def test_overrides_survive_printing_and_parsing(overrides):
    text = ",".join(f"{name}={value}" for name, value in overrides.items())
    gates = FeatureGates.kubernetes(allow_unknown=True).with_overrides(text)
    assert merge_overrides(text) == gates.overrides == overrides


@pytest.mark.parametrize(
    "parse",
    [
        merge_overrides,
        GATES.with_overrides,
        GATES.with_sources,
        FeatureGates.kubernetes().check_upgrade,
        lambda value: FeatureGates.kubernetes(value, allow_unknown=True),
        lambda value: FeatureGates.kubernetes(allow_unknown=True).check_sources({"file": value}),
    ],
)
@given(value=ANYTHING)
def test_any_input_gives_a_value_or_a_nodekit_error(parse, value):
    try:
        outcome = parse(value)
    except NodekitError as error:
        outcome = error
    assert str(outcome)
