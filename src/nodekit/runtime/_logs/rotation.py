"""The files that one log has been rotated into."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable
from pathlib import Path

from nodekit.runtime._logs.file import LogFile

# The kubelet appends the time; Docker and logrotate a number or a date. The kubelet's `.tmp`,
# a compression in progress, does not match.
_SUFFIX = re.compile(r"(?:[.-](?P<date>[0-9]{8}(?:-?[0-9]+)?)|\.(?P<age>[0-9]{1,7}))(?:\.gz)?")


def rotated_paths(path: Path) -> list[Path]:
    """List a log's older files, oldest first."""
    found = []
    for sibling in path.parent.iterdir():
        if sibling.name.startswith(path.name) and (
            match := _SUFFIX.fullmatch(sibling.name, len(path.name))
        ):
            # While both exist, the plain file is the complete one, and so has to come last.
            order = -int(match["age"] or 0), match["date"] or "", sibling.suffix != ".gz"
            found.append((order, sibling))
    return [sibling for _, sibling in sorted(found)]


def open_files(path: Path, *, rotated: bool) -> list[LogFile]:
    """Open those of a log's files that hold anything, oldest first and each only once."""
    with contextlib.ExitStack() as on_error:
        files: list[LogFile] = []

        def add(names: Iterable[Path], *, current: bool = False) -> None:
            file = _open_any(names)
            if file is None:
                return
            on_error.callback(file.close)
            empty_gzip = not (current or file.head or file.damaged)
            if not file.size or empty_gzip or any(map(file.is_copy_of, files)):
                file.close()
            else:
                files.append(file)

        # Newest first: a rotation meanwhile then shows a file twice, and does not hide one.
        add([path], current=True)
        for older in reversed(rotated_paths(path) if rotated and path.parent.is_dir() else []):
            # Lazily, for it may be compressed between the check and the opening.
            add(filter(Path.is_file, (older, older.with_name(f"{older.name}.gz"))))
        on_error.pop_all()
    return files[::-1]


def _open_any(names: Iterable[Path]) -> LogFile | None:
    for name in names:
        with contextlib.suppress(FileNotFoundError):
            return LogFile(name)
    return None
