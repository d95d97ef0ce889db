"""Throwaway virtual environments, and running commands in them."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def run(*command: str | Path, cwd: Path, status: int = 0) -> subprocess.CompletedProcess[str]:
    """Run a command quietly. Unless it exits with `status`, stop with all that it printed."""
    words = [str(word) for word in command]
    # These would lead Python or git back to the checkout, as they do inside a git hook.
    leaks = {"PYTHONPATH", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"}
    env = {name: value for name, value in os.environ.items() if name not in leaks}
    done = subprocess.run(words, cwd=cwd, env=env, capture_output=True, encoding="utf-8")
    if done.returncode != status:
        said = done.stdout + done.stderr
        sys.exit(f"{shlex.join(words)}\nexited with {done.returncode}, not {status}:\n{said}")
    return done


class Environment:
    """An empty environment. This one's pip fills it, so it holds only what is asked for."""

    def __init__(self, path: Path, *, python: str = sys.executable) -> None:
        run(python, "-m", "venv", "--without-pip", path, cwd=path.parent)
        self.bin = path / "bin"
        self.python = self.bin / "python"

    def install(self, *arguments: str) -> None:
        pip = (sys.executable, "-m", "pip", "--python", self.python)
        run(*pip, "install", "--no-compile", *arguments, cwd=self.bin)
