import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from nodekit import Host
from nodekit.testing import FakeHost, topology

DEMO = Path(__file__).parents[1] / "examples" / "demo.py"
EVICTION_ORDER = ["thumbnails", "sales-report", "web", "cache", "postgres", "kube-proxy"]


def ranked(output):
    return re.findall(r"^[0-9] +[\w-]+/([\w-]+)", output, re.MULTILINE)


@pytest.fixture
def demo(capsys):
    def run(host):
        assert runpy.run_path(str(DEMO))["demo"](host) == 0
        return capsys.readouterr().out

    return run


def test_without_sysfs_it_makes_up_a_machine(demo, tmp_path):
    output = demo(Host(tmp_path))
    assert "8 CPUs, 4 cores, 1 socket, 1 NUMA node, 1 L3 group, 16Gi of memory" in output
    assert ranked(output) == EVICTION_ORDER


def test_with_sysfs_it_explains_that_host(demo, tmp_path):
    output = demo(FakeHost(tmp_path, topology=topology("0,2 1,3")))
    assert "4 CPUs, 2 cores, 1 socket, 1 NUMA node, 1 L3 group, 8Gi of memory" in output
    assert ranked(output) == EVICTION_ORDER


def test_it_runs_on_this_machine_from_any_directory(tmp_path):
    result = subprocess.run([sys.executable, DEMO], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("$ nodekit explain ")
    assert "thumbnails" in ranked(result.stdout)
