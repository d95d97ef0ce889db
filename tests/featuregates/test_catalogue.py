from importlib.resources import files

import pytest

from nodekit import ParseError
from nodekit.featuregates import KUBERNETES_RELEASES, FeatureGates


def test_every_file_is_a_listed_release():
    found = sorted(file.name for file in (files("nodekit.featuregates") / "catalogue").iterdir())
    assert found == [f"{release}.txt" for release in KUBERNETES_RELEASES]


@pytest.mark.parametrize(
    ("release", "count"),
    [("1.32", 179), ("1.33", 189), ("1.34", 206), ("1.35", 216), ("1.36", 239)],
)
def test_each_release_loads(release, count):
    gates = FeatureGates.kubernetes(release)
    assert str(gates.version) == release
    assert len(gates.keys() - {"AllAlpha", "AllBeta"}) == count


@pytest.mark.parametrize("text", ["1.34", "v1.34.2", "v1.34.2-gke.100", "1.34.2+k3s1"])
def test_versions_as_nodes_report_them(text):
    assert FeatureGates.kubernetes(text).version == FeatureGates.kubernetes().version


@pytest.mark.parametrize(
    ("version", "code"),
    [
        ("1.31", "unknown-release"),
        ("1.37", "unknown-release"),
        ("latest", "invalid-version"),
        ("1", "invalid-version"),
        (1.34, "invalid-version"),
    ],
)
def test_other_versions_are_refused(version, code):
    with pytest.raises(ParseError) as caught:
        FeatureGates.kubernetes(version)
    assert caught.value.code == code


def test_gates_listed_as_long_removed_are_in_no_release():
    lines = (files("nodekit.featuregates") / "removed.txt").read_text().splitlines()
    names = [name for line in lines if not line.startswith("#") for name in line.split()[1:]]
    current = {name for release in KUBERNETES_RELEASES for name in FeatureGates.kubernetes(release)}
    assert len(set(names) - current) == len(names) == 72
