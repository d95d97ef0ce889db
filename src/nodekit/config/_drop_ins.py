"""Reading a kubelet's drop-in directory."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from nodekit._errors import ParseError, raise_problems
from nodekit._reason import Reason
from nodekit.config._document import Document, read_document

MAX_ENTRIES = 1000
_LOOKS_MEANT = (".yaml", ".yml", ".json")


def read_drop_ins(
    directory: Path, follow: Callable[[Path], Path]
) -> tuple[list[Document], list[Reason]]:
    """Return each `.conf` file in the kubelet's order, and a note on files that it passes over."""
    files = []
    for count, entry in enumerate(_walk(directory), 1):
        if count > MAX_ENTRIES:
            message = f"has over {MAX_ENTRIES} entries; expected a kubelet's drop-in directory"
            raise ParseError(message, code="too-large", where=[str(directory)])
        if not entry.is_dir(follow_symlinks=False):
            files.append(Path(entry.path))
    found, problems = [], []
    for file in (each for each in files if each.name.endswith(".conf")):
        try:
            found.append(read_document(follow(file)))
        except ParseError as error:
            problems.append(error)
    raise_problems(problems)
    skipped = [str(file) for file in files if file.suffix in _LOOKS_MEANT]
    note = Reason("not-a-drop-in", "the kubelet reads only .conf files, not {files}", files=skipped)
    return found, [note] if skipped else []


def _walk(directory: Path) -> Iterator[os.DirEntry[str]]:
    """Go by name, into each subdirectory as it comes, and through no link."""
    pending = _entries(directory)
    while pending:
        yield (entry := pending.pop())
        if entry.is_dir(follow_symlinks=False):
            pending += _entries(entry.path)


def _entries(directory: str | Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            return sorted(entries, key=lambda entry: os.fsencode(entry.name), reverse=True)
    except OSError as error:
        message = f"cannot be listed ({error.strerror}); expected a drop-in directory"
        raise ParseError(message, code="unreadable", where=[str(directory)]) from None
