"""`nodekit gates`: exit statuses and output."""

import json

import pytest


@pytest.fixture
def gates(cli, tmp_path, monkeypatch):
    """Run the command on an empty host, with these gates in `k.yaml`."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, **in_file):
        config = {"kind": "KubeletConfiguration", "featureGates": in_file}
        (tmp_path / "k.yaml").write_text(json.dumps(config))
        return cli(
            "gates", "--root", tmp_path, *(["--config", "k.yaml"] * bool(in_file)), *arguments
        )

    return run


def findings(outcome):
    found = json.loads(outcome.out)["findings"]
    assert (outcome.status, outcome.err) == (1 if found else 0, "")
    assert all(finding.keys() == {"check", "subject", "message", "fix"} for finding in found)
    return [(finding["subject"], finding["check"]) for finding in found]


def notes(outcome):
    return [(note["facts"].get("gate"), note["code"]) for note in json.loads(outcome.out)["notes"]]


def test_the_defaults(gates):
    document = gates("--json").json
    assert (document["version"], len(document["gates"])) == ("1.34", 208)
    assert document["findings"] == document["notes"] == []


def test_set_gates_come_first_with_their_sources(gates):
    flags = ("--feature-gates", "QOSReserved=true", "--feature-gates", "QOSReserved=false")
    listed = gates("--json", *flags, MemoryQoS=True, QOSReserved=True).json["gates"]
    assert [(gate["name"], gate["enabled"], gate["source"]) for gate in listed[:2]] == [
        ("MemoryQoS", True, "k.yaml"),
        ("QOSReserved", False, "--feature-gates"),
    ]


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (["--only-set"], ["QOSReserved"]),
        (["qos"], ["QOSReserved", "MemoryQoS"]),
        (["MemoryQoS", "nodeswap"], ["MemoryQoS", "NodeSwap"]),
    ],
)
def test_filters(gates, arguments, names):
    listed = gates("--json", *arguments, QOSReserved=True).json["gates"]
    assert [gate["name"] for gate in listed] == names


def test_what_the_present_release_refuses_is_found_and_the_rest_is_listed(gates):
    wrong = {"MemoryQOS": True, "SeccompDefault": True, "SidecarContainers": False}
    outcome = gates("--json", "--version", "1.35", **wrong, GangScheduling=True)
    assert findings(outcome) == [
        ("MemoryQOS", "unknown"),
        ("SeccompDefault", "removed"),
        ("SidecarContainers", "locked"),
        ("GangScheduling", "dependency"),
    ]
    assert len(json.loads(outcome.out)["gates"]) == 218


def test_talos_13480_an_upgrade_past_a_removal(gates):
    status, out, _ = gates("--upgrade-to", "1.35", UserNamespacesPodSecurityStandards=True)
    assert (status, out.splitlines()[-1]) == (1, "1 finding")
    assert "was removed in 1.35 (set in k.yaml)" in " ".join(out.split())
    assert "unknown" not in out


def test_flips_are_notes_unless_the_gate_is_set(gates):
    outcome = gates("--json", "--upgrade-to", "1.35", EnvFiles=False)
    assert findings(outcome) == []
    assert dict(notes(outcome))["ImageVolume"] == "default-flips"
    assert "EnvFiles" not in dict(notes(outcome))


def test_a_fault_of_both_releases_is_reported_once(gates):
    outcome = gates("--json", "--upgrade-to", "1.35", Nope=True, SidecarContainers=False)
    assert findings(outcome) == [("Nope", "unknown"), ("SidecarContainers", "locked")]


@pytest.mark.parametrize("option", ["--version", "--upgrade-to"])
def test_a_release_past_the_catalogue_works_with_a_note(gates, option):
    outcome = gates("--json", option, "1.40", UserNamespacesPodSecurityStandards=True)
    assert findings(outcome) == [("UserNamespacesPodSecurityStandards", "removed")]
    assert notes(outcome)[0] == (None, "newer-release")


@pytest.mark.parametrize("arguments", [["--lenient"], ["--version", "1.40"]])
def test_an_unknown_gate_can_be_a_note(gates, arguments):
    outcome = gates("--json", *arguments, Warp=True)
    assert (findings(outcome), notes(outcome)[-1]) == ([], ("Warp", "unknown-gate"))


def test_a_flag_that_relies_on_the_file_gets_a_note(gates):
    flag = "--feature-gates=GangScheduling=true"
    outcome = gates("--json", "--version", "1.35", flag, GenericWorkload=True)
    assert (findings(outcome), notes(outcome)) == ([], [("GangScheduling", "flags-alone")])


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--feature-gates", "MemoryQoS"], "has no value"),
        (["--feature-gates", "MemoryQoS=yes"], "expected true or false"),
        (["--kubelet-flags=--feature-gates=MemoryQoS=true, QOSReserved=true"], "expected a flag"),
        (["--root", "absent"], "absent"),
        (["--version", "1.20"], "from 1.32 on"),
        (["--upgrade-to", "1.33"], "no earlier than 1.34"),
        (["--upgrade-to", "next"], "such as '1.34'"),
        (["--config", "absent.yaml"], "absent.yaml"),
        (["MemoryQ0S"], "did you mean 'MemoryQoS'?"),
    ],
)
def test_bad_input_has_status_2(gates, arguments, says):
    status, out, err = gates(*arguments)
    assert (status, out) == (2, "")
    assert says in err


@pytest.mark.parametrize("arguments", [[], ["--lenient"]])
def test_output_for_people_fits_and_keeps_text_as_text(gates, arguments):
    odd = {"[red]\x1b[2J{x}": True, "L" * 300: True}
    out = gates("--upgrade-to", "1.36", *arguments, AllAlpha=True, **odd).out
    assert max(map(len, out.splitlines())) <= 100
    assert "\x1b" not in out
    assert r"[red]\x1b[2J{x}" in out
    assert "AllAlpha in k.yaml" in out
