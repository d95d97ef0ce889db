"""`make e2e`: boots a fresh guest for each run below, and runs one test file in it."""

import argparse
import compileall
import py_compile
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
EXTRAS = "cri,prometheus,systemd,yaml"
TOOLS = ("pytest", "kopf")
# A run's name, its test file, and the guest that it needs.
RUNS = {
    "checkpoint": ("test_checkpoint.py", "--smp 1x3x2"),
    "admission": ("test_admission.py", "--smp 2 --mem 3G"),
    "config": ("test_config.py", "--smp 2"),
    "runtime": ("test_runtime.py", "--smp 2"),
    "gc": ("test_gc.py", "--smp 2"),
    "contract": ("test_contract.py", "--smp 2"),
    "devices": (
        "test_devices.py",
        "--smp 2x2x1 --numa 2 --disk-serial data --disk-serial 6f1c2a9e-53b7-4d08-a",
    ),
    "agent": ("test_agent.py", "--smp 2 --mem 3G"),
    "operator": ("test_operator.py", "--smp 2 --mem 3G"),
    **{
        f"{test}-{version}-{driver}": (f"test_{test}.py", f"--cgroup {version} --driver {driver}")
        for test in ("cgroups", "doctor", "eviction")
        for version in ("v1", "v2")
        for driver in ("cgroupfs", "systemd")
    },
}


def main():
    parser = argparse.ArgumentParser(prog="e2e", description=__doc__)
    parser.add_argument(
        "runs", nargs="*", metavar="RUN", help=f"names, or their beginnings: {', '.join(RUNS)}"
    )
    prefixes = parser.parse_args().runs or [""]
    if unknown := [each for each in prefixes if not any(name.startswith(each) for name in RUNS)]:
        parser.error(f"no such run: {', '.join(unknown)}")
    names = [name for name in RUNS if name.startswith(tuple(prefixes))]

    with tempfile.TemporaryDirectory() as scratch:
        site = _pack(Path(scratch, "site"))
        failed = [name for name in names if not _passes(name, site)]
    print(
        f"e2e: {len(names) - len(failed)} of {len(names)} runs passed", *failed, sep="\n  failed: "
    )
    return 1 if failed else 0


def _pack(site):
    """The guest has no network, so nodekit and pytest travel with the job."""
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run(
        [*install, "--no-compile", "--target", site, f"{HERE.parent}[{EXTRAS}]", *TOOLS],
        check=True,
    )
    shutil.copytree(HERE / "tests", site / "e2e_tests")
    shutil.copytree(HERE.parent / "examples", site / "examples")
    # Compiling under emulation is slow, and the copy does not keep modification times.
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    compileall.compile_dir(site, quiet=2, invalidation_mode=unchecked)
    return site


def _passes(name, site):
    file, options = RUNS[name]
    print(f"== {name}: {file} on {options}", flush=True)
    pytest = f"python3 -m pytest -v -rP --exitfirst --no-header site/e2e_tests/{file}"
    command = f"export PYTHONPATH=/lab/copy/site:/lab/bin; {pytest}"
    lab = [sys.executable, HERE / "lab/lab", "run", "--copy", site, "--timeout", "1500"]
    return subprocess.run([*lab, *options.split(), "--", command]).returncode == 0


if __name__ == "__main__":
    sys.exit(main())
