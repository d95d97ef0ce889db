"""The two formats of a record, which is one line of a log file."""

from __future__ import annotations

import json

from nodekit.runtime._logs.line import LogLine, LogStream
from nodekit.runtime._logs.times import parse_time

_STREAMS = {stream.value: stream for stream in LogStream}


def parse_record(record: bytes) -> LogLine | None:
    """Read a record, with its newline if it has one. Return None if it is malformed."""
    return _parse_docker(record) if record.startswith(b"{") else _parse_cri(record)


def _parse_cri(record: bytes) -> LogLine | None:
    """`TIME STREAM TAGS DATA`, where a first tag of `P` means that the line goes on."""
    try:
        time, stream, tags, data = record.split(b" ", 3)
    except ValueError:
        return None
    if tags.partition(b":")[0] == b"P":
        data = data.removesuffix(b"\n")
    return _line(time.decode("latin-1"), stream.decode("latin-1"), data)


def _parse_docker(record: bytes) -> LogLine | None:
    try:
        fields = json.loads(record.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    time, stream, text = fields.get("time"), fields.get("stream"), fields.get("log")
    if not (isinstance(time, str) and isinstance(stream, str) and isinstance(text, str)):
        return None
    return _line(time, stream, text.encode(errors="replace"))


def _line(time: str, stream: str, data: bytes) -> LogLine | None:
    time_ns = parse_time(time)
    if time_ns is None or stream not in _STREAMS:
        return None
    return LogLine(time_ns, _STREAMS[stream], data)
