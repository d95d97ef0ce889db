import json

import pytest

from nodekit import ParseError
from nodekit.featuregates import FeatureGates, GateSpec


def upgrade(overrides, to="1.35", **options):
    gates = FeatureGates.kubernetes("1.34").with_overrides(overrides, source="file")
    return gates.check_upgrade(to, **options)


def test_talos_13480_a_gate_that_went_away_is_called_removed():
    [problem] = upgrade("UserNamespacesPodSecurityStandards=true").problems
    assert (problem.reason.code, str(problem)) == (
        "removed",
        "file: feature gate 'UserNamespacesPodSecurityStandards' was removed in 1.35; remove it",
    )


@pytest.mark.parametrize(
    ("overrides", "problems"),
    [
        pytest.param("", [], id="defaults"),
        pytest.param("MemoryQoS=true", [], id="a gate that stays"),
        pytest.param("InPlacePodVerticalScaling=true", [], id="locked to the same value"),
        pytest.param(
            "InPlacePodVerticalScaling=false",
            [("InPlacePodVerticalScaling", "locked")],
            id="locked to the other value",
        ),
        pytest.param(
            "ClusterTrustBundleProjection=true",
            [("ClusterTrustBundleProjection", "dependency")],
            id="a dependency of a gate that is set",
        ),
        pytest.param(
            "UserNamespacesSupport=false,InPlacePodVerticalScaling=false",
            [("InPlacePodVerticalScaling", "locked"), ("ProcMountType", "dependency")],
            id="a dependency of a default, beside a refusal",
        ),
    ],
)
def test_what_would_stop_the_kubelet(overrides, problems):
    check = upgrade(overrides)
    assert [(problem.gate, problem.reason.code) for problem in check.problems] == problems
    assert check.ok == (not problems)


@pytest.mark.parametrize(
    ("overrides", "gate", "flip"),
    [
        ("", "ImageVolume", ("default-flips", True)),
        ("", "OpportunisticBatching", ("new-gate", True)),
        ("AllAlpha=true", "PodCertificateRequest", ("group-flips", False)),
        ("AllBeta=true", "PodCertificateRequest", ("group-flips", True)),
        pytest.param("ImageVolume=false", "ImageVolume", None, id="set by name"),
        pytest.param("AllBeta=false", "ImageVolume", None, id="held by its group"),
        pytest.param("", "GangScheduling", None, id="new but off"),
    ],
)
def test_what_flips(overrides, gate, flip):
    flips = {f.facts["gate"]: (f.code, f.facts["enabled"]) for f in upgrade(overrides).flips}
    assert flips.get(gate) == flip


def test_the_same_release_changes_nothing():
    check = upgrade("MemoryQoS=true", "1.34")
    assert (str(check), check.gates.changed) == ("1.34 accepts these gates", {"MemoryQoS": True})


def test_a_value_refused_today_is_tried_again():
    today = FeatureGates.kubernetes("1.34").check_sources({"file": "GangScheduling=true"})
    checks = today, today.gates.check_upgrade("1.35")
    assert [p.reason.code for c in checks for p in c.problems] == ["later-release", "dependency"]


def test_a_removed_gate_is_a_problem_even_past_the_catalogue():
    check = upgrade("UserNamespacesPodSecurityStandards=true", "1.40", allow_unknown=True)
    document = json.loads(json.dumps(check.to_dict()))
    assert (document["version"], document["ok"]) == ("1.40", False)
    assert [problem["reason"]["code"] for problem in document["problems"]] == ["removed"]
    assert [warning["code"] for warning in document["warnings"]] == ["newer-release"]


@pytest.mark.parametrize(
    ("gates", "to", "code"),
    [
        (FeatureGates.kubernetes("1.34"), "1.33", "invalid-version"),
        (FeatureGates.kubernetes("1.34"), "1.40", "unknown-release"),
        (FeatureGates({"A": GateSpec("alpha")}), "1.35", "not-kubernetes"),
    ],
)
def test_upgrades_that_cannot_be_checked(gates, to, code):
    with pytest.raises(ParseError) as caught:
        gates.check_upgrade(to)
    assert caught.value.code == code


@pytest.mark.parametrize(
    ("child", "parent", "overrides", "fix"),
    [
        ({}, {}, "Child=1", "turn 'Parent' on, or turn 'Child' off"),
        ({}, {"locked": True}, "Child=1", "turn 'Child' off"),
        ({"default": True, "locked": True}, {"default": True}, "Parent=0", "turn 'Parent' on"),
    ],
)
def test_the_fix_for_a_dependency_never_asks_to_change_a_locked_gate(child, parent, overrides, fix):
    specs = {"Child": GateSpec("beta", **child), "Parent": GateSpec("beta", **parent)}
    gates = FeatureGates(specs, dependencies={"Child": "Parent"})
    assert [problem.fix for problem in gates.check_sources({"file": overrides}).problems] == [fix]
