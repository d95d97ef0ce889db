"""The one way to write a file that must survive a crash."""

from __future__ import annotations

import contextlib
import os
import tempfile
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
    """Replace a file, so that whatever happens it holds all of the old or all of the new.

    On return the new content is on disk. If this raises, the old content is in place.
    A file that exists keeps its permissions; a new one is private to its owner.
    """
    path = Path(os.path.realpath(path))
    try:
        previous, mode = path.read_bytes(), path.stat().st_mode
    except FileNotFoundError:
        previous, mode = None, 0o600
    _replace(path, data, mode)
    try:
        _sync_directory(path.parent)
    except OSError:
        # The caller is about to hear that nothing changed, so make that true.
        with contextlib.suppress(OSError):
            if previous is None:
                path.unlink()
            else:
                _replace(path, previous, mode)
        raise


def _replace(path: Path, data: bytes, mode: int) -> None:
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            os.chmod(draft, mode & 0o777)
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise


def _sync_directory(directory: Path) -> None:
    if os.name == "posix":  # Elsewhere a directory cannot be opened.
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
