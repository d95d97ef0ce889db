import json
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodekit import NodekitError, ParseError
from nodekit.featuregates import FeatureGates, GateSpec, UnknownGateError

GATES = FeatureGates(
    {
        "Alpha": GateSpec("alpha"),
        "Beta": GateSpec("beta", default=True),
        "Old": GateSpec("deprecated"),
        "New": GateSpec("alpha", since="1.10"),
        "Child": GateSpec("alpha"),
        "Done": [
            GateSpec("beta", default=True, since="1.9"),
            GateSpec("ga", default=True, locked=True, since="1.10"),
        ],
    },
    dependencies={"Child": ["Beta"]},
)
ALL_ALPHA = {"AllAlpha": True, "Alpha": True, "Child": True, "New": True}


def apply(*steps):
    gates = GATES
    for step in steps:
        gates = gates.emulating(step) if step == "1.9" else gates.with_overrides(step)
    return gates


@pytest.mark.parametrize(
    ("steps", "changed"),
    [
        pytest.param([{"Alpha": True}], {"Alpha": True}, id="a mapping"),
        pytest.param([{"Alpha": "true"}], {"Alpha": True}, id="a quoted boolean"),
        pytest.param([", Alpha = T,,Beta=0"], {"Alpha": True, "Beta": False}, id="loose text"),
        pytest.param([""], {}, id="empty text"),
        pytest.param(["Alpha=true,Alpha=false"], {}, id="a later duplicate wins"),
        pytest.param(["Alpha=1", "Old=1"], {"Alpha": True, "Old": True}, id="updates add up"),
        pytest.param(["Done=true"], {}, id="a locked gate accepts its default"),
        pytest.param(["AllAlpha=true"], ALL_ALPHA, id="a group sets its stage"),
        pytest.param(["Beta=true,AllBeta=false"], {}, id="a name beats a later group"),
        pytest.param(["AllBeta=false", "Beta=true"], {}, id="a name beats an earlier group"),
        pytest.param(["AllBeta=0", "AllBeta=1"], {"AllBeta": True, "Beta": False}, id="sticky"),
        pytest.param(["1.9", "Done=false"], {"Done": False}, id="free before it was locked"),
        pytest.param(
            ["AllBeta=false", "1.9"],
            {"Beta": False, "Done": False},
            id="emulation applies groups afresh",
        ),
    ],
)
def test_overrides(steps, changed):
    assert apply(*steps).changed == changed


def test_groups_can_follow_their_latest_value():
    gates = apply("AllAlpha=true,New=true").with_overrides("AllAlpha=false", sticky_groups=False)
    assert gates.changed == {"New": True}


@pytest.mark.parametrize(
    ("steps", "code", "says"),
    [
        (["Alpha"], "missing-value", "'Alpha' has no value; write NAME=true"),
        (["Alpha=true, "], "missing-value", "'' has no value"),
        (["Alpha=yes"], "bad-bool", "'Alpha': expected true or false; got 'yes'"),
        ([{"Alpha": 1}], "bad-bool", "got 1"),
        ([{"Alpha": None}], "bad-bool", "got None"),
        ([["Alpha=true"]], "invalid", "expected a mapping"),
        (["alpha=true"], "unknown", "no feature gate 'alpha' in 1.10"),
        ([{7: True}], "unknown", "no feature gate 7"),
        (["Done=false"], "locked", "'Done' is locked to true since 1.10"),
        (["1.9", "New=false"], "not-yet-available", "use 1.10 or later"),
        (["New=true", "1.9"], "not-yet-available", "'New' is not yet available at 1.9"),
        (["Child=true,Beta=false"], "dependency", "'Child' is on, but needs 'Beta'"),
        (["AllAlpha=true", "AllBeta=false"], "dependency", "or turn 'Child' off"),
    ],
)
def test_refusals(steps, code, says):
    with pytest.raises(ParseError) as caught:
        apply(*steps)
    assert caught.value.code == code
    assert says in str(caught.value)


def test_every_problem_is_reported_and_nothing_is_kept():
    with pytest.raises(ParseError) as caught:
        GATES.with_overrides("Alpha=true,Nope=true,Beta=no,Old,Done=false")
    codes = [problem.code for problem in caught.value.problems]
    assert codes == ["bad-bool", "missing-value", "unknown", "locked"]
    assert GATES.with_overrides("").changed == {}


def test_a_later_version_cannot_be_emulated():
    with pytest.raises(ParseError, match=r"no later than 1\.10"):
        GATES.emulating("1.11")


@pytest.mark.parametrize(
    ("steps", "stages"),
    [
        pytest.param(["Done=true,Old=false"], {"Done": "ga", "Old": "deprecated"}, id="at default"),
        pytest.param(["Alpha=true,Beta=false,AllBeta=true"], {}, id="not for alpha or beta"),
        pytest.param(["Done=true", "1.9"], {}, id="not before the gate was GA"),
    ],
)
def test_warnings(steps, stages):
    assert {w.facts["gate"]: w.facts["stage"] for w in apply(*steps).warnings} == stages


@pytest.mark.parametrize(
    ("steps", "name", "code", "sentence"),
    [
        ([], "Beta", "default", "Beta is on: the default at stage beta"),
        ([], "Done", "locked", "Done is on: locked at stage ga since 1.10"),
        (["Beta=false"], "Beta", "override", "Beta is off: set by name"),
        (["AllAlpha=true"], "New", "group", "New is on: set by AllAlpha"),
        (["AllAlpha=true"], "AllAlpha", "override", "AllAlpha is on: set by name"),
        (["1.9"], "New", "not-yet-available", "New is off: not available before 1.10"),
    ],
)
def test_reasons(steps, name, code, sentence):
    gates = apply(*steps)
    state = gates.explain(name)
    assert (state.reason.code, str(state), bool(state)) == (code, sentence, gates[name])
    assert state.to_dict() in json.loads(json.dumps(gates.to_dict()))["gates"]


def test_reading_an_unknown_gate():
    with pytest.raises(UnknownGateError, match=r"^there is no feature gate 'Nope'") as caught:
        GATES["Nope"]
    assert isinstance(caught.value, KeyError)
    assert isinstance(caught.value, NodekitError)
    assert "Nope" not in GATES
    assert GATES.get("Nope", True) is True


def test_a_set_is_a_value():
    gates = apply("1.9", "Alpha=true")
    restored = pickle.loads(pickle.dumps(gates))
    assert restored == gates == dict(gates) != GATES
    assert hash(restored) == hash(gates)
    assert repr(restored) == "<FeatureGates 1.10 emulating 1.9, overrides {'Alpha': True}>"
    with pytest.raises(TypeError):
        gates.overrides["Beta"] = False


@pytest.mark.parametrize(
    ("gates", "dependencies", "says"),
    [
        (["A"], {}, "expected a mapping"),
        ({"A": True}, {}, "needs a GateSpec"),
        ({"A": []}, {}, "needs a GateSpec"),
        ({"A=B": GateSpec("alpha")}, {}, "needs a name"),
        ({"AllBeta": GateSpec("beta")}, {}, "part of every set"),
        ({"A": [GateSpec("alpha"), GateSpec("beta")]}, {}, "oldest first"),
        ({"A": GateSpec("alpha")}, {"A": "Other"}, "'Other' is named in `dependencies`"),
        ({"A": GateSpec("beta", default=True), "B": GateSpec("alpha")}, {"A": "B"}, "needs 'B'"),
    ],
)
def test_bad_declarations(gates, dependencies, says):
    with pytest.raises(ParseError, match=says):
        FeatureGates(gates, dependencies=dependencies)


def outcome(overrides):
    try:
        return GATES.with_overrides(overrides)
    except ParseError as error:
        return sorted(problem.code for problem in error.problems)


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(st.sampled_from([*GATES, "Nope"]), st.booleans()))
def test_neither_form_nor_order_matters(overrides):
    text = ",".join(f"{name}={value}" for name, value in reversed(overrides.items()))
    assert outcome(text) == outcome(overrides)
