"""Importing one piece and every public name in it, in a fresh interpreter."""

import os
import statistics
import subprocess
import sys
import tempfile

from benchmarks.harness import Figure, check

PIECES = ("cpumanager", "qos", "eviction", "pleg", "featuregates")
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
        for piece in PIECES:
            statements = [
                f"import nodekit.{piece}",
                f"from nodekit.{piece} import *",
                "import attrs",
            ]
            runs = [[_time(each, environment) for each in statements] for _ in range(RUNS)]
            bare, whole, attrs = map(statistics.median, zip(*runs, strict=True))
            yield Figure(statements[0], bare, "import attrs", attrs, within=2)
            yield Figure("  and all of its public names", whole, "import attrs", attrs)


def _time(statement, environment):
    command = [sys.executable, "-c", SCRIPT.format(statement=statement)]
    seconds, *heavy_modules = subprocess.check_output(command, env=environment, text=True).split()
    check(heavy_modules, [])
    return float(seconds)
