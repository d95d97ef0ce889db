import argparse
import subprocess
import sys

import pytest

from nodekit.featuregates import FeatureGates, FeatureGatesAction, GateSpec

GATES = FeatureGates(
    {
        "Child": GateSpec("alpha"),
        "Parent": GateSpec("alpha"),
        "Top1%": GateSpec("beta", default=True),
        "Done": GateSpec("ga", default=True, locked=True),
    },
    dependencies={"Child": "Parent"},
)
PARSER = argparse.ArgumentParser("agent", formatter_class=argparse.RawTextHelpFormatter)
FLAG = PARSER.add_argument("--feature-gates", action=FeatureGatesAction, gates=GATES)


def parse(*texts):
    return PARSER.parse_args([f"--feature-gates={text}" for text in texts])


def test_flags_merge_from_left_to_right_and_leave_nothing_behind():
    assert parse("Child=1,Parent=0", "Parent=1").feature_gates == {"Child": True, "Parent": True}
    assert parse().feature_gates == {}


def test_flags_are_laid_over_a_file_as_one_update():
    gates = FLAG.apply(PARSER, parse("Child=1"), over={"file": {"Child": False, "Parent": True}})
    sources = {name: gates.explain(name).source for name in gates.changed}
    assert sources == {"Child": "--feature-gates", "Parent": "file"}


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("Child", "argument --feature-gates: feature gate 'Child' has no value"),
        ("Child=yes", "expected true or false; got 'yes'"),
        ("child=1", "argument --feature-gates: there is no feature gate 'child'; did you mean"),
        ("Done=0", "argument --feature-gates: feature gate 'Done' is locked"),
        ("Child=1", "--feature-gates: feature gate 'Child' is on, but needs 'Parent'"),
    ],
)
def test_a_mistake_is_a_usage_error(capsys, text, says):
    with pytest.raises(SystemExit) as stop:
        FLAG.apply(PARSER, parse(text))
    assert stop.value.code == 2
    assert says in capsys.readouterr().err


def test_help_lists_the_alpha_and_beta_gates_as_the_kubelet_does():
    listing = PARSER.format_help().partition("Options are:\n")[2]
    assert [line.strip() for line in listing.splitlines()] == [
        "AllAlpha=true|false (ALPHA - default=false)",
        "AllBeta=true|false (BETA - default=false)",
        "Child=true|false (ALPHA - default=false)",
        "Parent=true|false (ALPHA - default=false)",
        "Top1%=true|false (BETA - default=true)",
    ]


def test_the_gates_are_the_kubelets_by_default():
    parser = argparse.ArgumentParser()
    flag = parser.add_argument("--gates", action=FeatureGatesAction)
    assert flag.apply(parser, parser.parse_args(["--gates", "MemoryQoS=1"]))["MemoryQoS"]


def test_only_the_action_loads_argparse():
    script = "from nodekit.featuregates import FeatureGates, override_gates; import sys"
    output = subprocess.check_output([sys.executable, "-c", f"{script}; print(*sys.modules)"])
    assert b"argparse" not in output.split()
