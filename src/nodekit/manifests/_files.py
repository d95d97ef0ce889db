"""From the paths that a user names to the documents in them."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nodekit._errors import ParseError, expected
from nodekit._reason import Reason
from nodekit._support import documents
from nodekit._support.kernel import PathLike
from nodekit.manifests import _limits

_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl", ".ndjson")


def files_of(path: PathLike, notes: list[Reason]) -> Sequence[PathLike]:
    if not isinstance(path, str | os.PathLike):
        raise expected("a path; pass several as separate arguments", path)
    if path == documents.STDIN or not os.path.isdir(path):
        return [path]
    try:
        # As with the kubelet's static pods, hidden files are editors' leftovers.
        entries = sorted(entry for entry in Path(path).iterdir() if entry.name[0] != ".")
    except OSError as error:
        message = f"cannot be listed ({error.strerror})"
        raise ParseError(message, code="unreadable", where=[os.fspath(path)]) from None
    if below := [os.fspath(entry) for entry in entries if os.path.isdir(entry)]:
        sentence = "subdirectories are read only if they are named: {paths}"
        notes.append(Reason("subdirectories", sentence, paths=below))
    return [e for e in entries if e.suffix.lower() in _SUFFIXES and not os.path.isdir(e)]


def decode(text: str) -> list[Any]:
    _limits.check_text(text)
    return documents.decode_documents(_without_helm_report(text))


def _without_helm_report(text: str) -> str:
    """Blank what `helm install --dry-run` prints around the manifests. Lines keep their numbers."""
    if "\nMANIFEST:" not in text or not re.search(r"^NAME: ", text, re.MULTILINE):
        return text
    heading = re.compile(r"^(?:HOOKS|MANIFEST):\r?$", re.MULTILINE)
    if not (first := heading.search(text)):
        return text
    manifests = heading.sub("", text[first.start() :].partition("\nNOTES:")[0])
    return "\n" * text.count("\n", 0, first.start()) + manifests + "\n"
