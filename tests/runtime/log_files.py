"""Log records for tests."""

import itertools
from pathlib import Path

RECORDED = Path(__file__).parents[1] / "data/nodes/cri/logs"

_nanos = itertools.count()


def cri(text, tag="F", stream="stdout", time=None):
    time = time or f"2026-01-01T00:00:00.{next(_nanos):09}Z"
    return f"{time} {stream} {tag} {text}\n".encode()


def records(*words):
    return b"".join(map(cri, words))


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def texts(lines):
    return [line.text for line in lines]
