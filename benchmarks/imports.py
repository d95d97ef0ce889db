"""Importing from one piece, in a fresh interpreter."""

import os
import statistics
import subprocess
import sys
import tempfile

from benchmarks.harness import Figure, check

# The larger pieces load each name on first use, so that is timed too.
NAMES = {
    "cpumanager": ("CPUManager", "*"),
    "qos": ("pod_cgroup", "*"),
    "eviction": ("rank", "*"),
    "pleg": ("RelistHealth", "*"),
    "featuregates": ("FeatureGates", "*"),
}
RUNS = 15
SCRIPT = """
import sys, time
start = time.process_time()
{statement}
print(time.process_time() - start, *{{"psutil", "pyudev", "cgroupspy"}} & sys.modules.keys())
"""


def run(context):
    with tempfile.TemporaryDirectory() as bytecode:
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
        for piece, names in NAMES.items():
            uses = [f"from nodekit.{piece} import {name}" for name in names]
            statements = ["import attrs", f"import nodekit.{piece}", *uses]
            runs = [[_time(each, environment) for each in statements] for _ in range(RUNS)]
            attrs, package, *with_names = map(statistics.median, zip(*runs, strict=True))
            yield Figure(statements[1], package, "import attrs", attrs, within=2)
            for name, seconds in zip(names, with_names, strict=True):
                yield Figure(f"  from it, import {name}", seconds, "import attrs", attrs)


def _time(statement, environment):
    command = [sys.executable, "-c", SCRIPT.format(statement=statement)]
    seconds, *heavy_modules = subprocess.check_output(command, env=environment, text=True).split()
    check(heavy_modules, [])
    return float(seconds)
