"""Keeping a directory equal to a mapping of files."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from nodekit._support.atomic import write_atomically


class Mirror:
    """Writes only what has changed, so a file that a test has spoilt stays spoilt until then."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._files: Mapping[str, str] = {}
        self._directories: set[str] = set()

    def show(self, files: Mapping[str, str]) -> None:
        directories = set()
        for name in files:
            while (name := name.rpartition("/")[0]) and name not in directories:
                directories.add(name)
        for name in sorted(self._directories - directories):
            shutil.rmtree(self._root / name, ignore_errors=True)  # Its parent may have gone first.
        for name in self._files.keys() - files.keys():
            (self._root / name).unlink(missing_ok=True)
        for name, text in files.items():
            if text != self._files.get(name):
                self._write(self._root / name, f"{text}\n".encode() if text else b"")
        self._files, self._directories = files, directories

    def _write(self, path: Path, data: bytes) -> None:
        if os.path.exists(path):
            write_atomically(path, data)  # A monitor's thread may be reading it.
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
