"""Gates and releases that the catalogue lacks."""

import pytest

from nodekit import ParseError
from nodekit.featuregates import FeatureGates, GateSpec, UnknownGateError


@pytest.mark.parametrize(
    ("release", "name", "says"),
    [
        ("1.34", "MemoryQOS", "in 1.34; did you mean 'MemoryQoS'?"),
        ("1.34", "GracefullNodeShutdown", "did you mean 'GracefulNodeShutdown'?"),
        ("1.34", "Xyzzy", "remove it, or check its spelling and case"),
        ("1.35", "UserNamespacesPodSecurityStandards", "was removed in 1.35; remove it"),
        ("1.36", "UserNamespacesPodSecurityStandards", "was removed in 1.35"),
        ("1.34", "DynamicKubeletConfig", "was removed in 1.26"),
        ("1.32", "TopologyManager", "was removed in 1.29"),
        ("1.33", "GangScheduling", "only arrives in 1.35, after 1.33; remove it, or use 1.35"),
    ],
)
def test_setting_and_reading_say_what_became_of_a_gate(release, name, says):
    gates = FeatureGates.kubernetes(release)
    with pytest.raises(ParseError) as setting:
        gates.with_overrides({name: True})
    with pytest.raises(UnknownGateError) as reading:
        gates[name]
    assert setting.value.code == reading.value.code == "unknown"
    assert says in str(setting.value)
    assert says in str(reading.value)


def test_your_own_gates_get_suggestions_but_not_the_history_of_kubernetes():
    with pytest.raises(ParseError) as caught:
        FeatureGates({"Turbo": GateSpec("alpha")}).with_overrides("Turb=1,TopologyManager=1")
    assert list(map(str, caught.value.problems)) == [
        "there is no feature gate 'Turb'; did you mean 'Turbo'?",
        "there is no feature gate 'TopologyManager'; remove it, or check its spelling and case",
    ]


def test_only_the_first_twenty_wrong_names_get_suggestions():
    with pytest.raises(ParseError) as caught:
        FeatureGates.kubernetes().with_overrides({f"MemoryQoS{n}": True for n in range(30)})
    suggested = ["did you mean" in str(problem) for problem in caught.value.problems]
    assert suggested == [True] * 20 + [False] * 10


def test_a_newer_release_is_refused_with_the_newest_one_and_the_way_out():
    with pytest.raises(ParseError, match=r"1\.40 is newer than 1\.36.*allow_unknown=True"):
        FeatureGates.kubernetes("1.40")


def test_the_newest_catalogue_can_stand_in_for_a_newer_release():
    gates = FeatureGates.kubernetes("v1.40.1", allow_unknown=True)
    assert gates == FeatureGates.kubernetes("1.36")
    assert (str(gates.release), str(gates.version)) == ("1.40", "1.40")
    assert [warning.code for warning in gates.warnings] == ["newer-release"]


def test_nothing_stands_in_for_an_older_release():
    with pytest.raises(ParseError, match=r"from 1\.32 on"):
        FeatureGates.kubernetes("1.31", allow_unknown=True)


@pytest.mark.parametrize("release", ["1.34", "1.40"])
@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("VendorThing", "no feature gate 'VendorThing'"),
        ("MemoryQOS", "did you mean 'MemoryQoS'?"),
        ("SeccompDefault", "was removed in 1.29"),
    ],
)
def test_an_allowed_unknown_gate_is_readable_and_warned_of(release, name, says):
    gates = FeatureGates.kubernetes(release, allow_unknown=True)
    gates = gates.with_overrides({name: True}, source="file")
    state, warning = gates.explain(name), gates.warnings[-1]
    assert (gates[name], state.stage, state.source) == (True, None, "file")
    assert (warning.code, warning.facts["gate"]) == ("unknown-gate", name)
    assert says in str(warning)


def test_allowing_unknown_gates_allows_nothing_else():
    gates = FeatureGates.kubernetes(allow_unknown=True)
    with pytest.raises(ParseError, match="is locked"):
        gates.with_overrides("SidecarContainers=false")
    with pytest.raises(UnknownGateError):
        gates["NeverSet"]
