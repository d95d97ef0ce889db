"""`make test-oldest` and `make test-newest`: the tests at both ends of what nodekit declares."""

from __future__ import annotations

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from checks.environment import ROOT, Environment, run


def lowest_pins() -> list[str]:
    """Pin each dependency that a user can get to its lower bound.

    A resolver's "lowest" mode would quietly go higher wherever a test tool asks for more.
    """
    pins = set()
    for requirement in map(Requirement, metadata.requires("nodekit") or ()):
        marker = requirement.marker
        if requirement.name != "nodekit" and (not marker or marker.evaluate({"extra": "all"})):
            bounds = [each.version for each in requirement.specifier if each.operator == ">="]
            if not bounds:
                sys.exit(f"pyproject.toml gives {requirement.name} no lower bound")
            pins.add(f"{requirement.name}=={bounds[0]}")
    return sorted(pins)


def interpreters() -> list[str]:
    """Return the supported Pythons on PATH and in pyenv, oldest first."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    found = [
        str(path)
        for directory in (*map(Path, os.get_exec_path()), *pyenv.glob("versions/3.*/bin"))
        if os.access(directory, os.R_OK | os.X_OK)
        for path in directory.glob("python3.*")
        if re.fullmatch(r"python3\.\d+", path.name)
    ]
    supported = SpecifierSet(metadata.metadata("nodekit")["Requires-Python"])
    by_minor = {sys.version_info.minor: sys.executable}
    for path in found:
        minor = int(path.rpartition(".")[2])
        if minor not in by_minor and f"3.{minor}" in supported and _makes_environments(path):
            by_minor[minor] = path
    return [by_minor[minor] for minor in sorted(by_minor)]


def _makes_environments(python: str) -> bool:
    """A pyenv shim of a version that is not selected only prints an error."""
    return subprocess.run([python, "-c", "import venv"], capture_output=True).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m checks.versions", description=__doc__)
    parser.add_argument("end", choices=("oldest", "newest"))
    parser.add_argument("--python", help="default: the oldest or newest that is found")
    args, for_pytest = parser.parse_known_args()
    oldest = args.end == "oldest"
    python = shutil.which(args.python or interpreters()[0 if oldest else -1])
    if python is None:
        parser.error(f"cannot run {args.python}")
    pins = lowest_pins() if oldest else []
    with tempfile.TemporaryDirectory(prefix="nodekit-") as scratch:
        environment = Environment(Path(scratch, "venv"), python=os.path.abspath(python))
        version = run(environment.python, "--version", cwd=ROOT).stdout.strip()
        print(f"{version} with {' '.join(pins) or 'the newest dependencies'}", flush=True)
        environment.install("--editable", f"{ROOT}[test]", *pins)
        return subprocess.call([environment.python, "-m", "pytest", *for_pytest], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main())
