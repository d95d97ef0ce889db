"""Which of the decoded lines are handed out, and in what form."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import attrs

from nodekit.runtime._logs.line import LogLine, LogStream
from nodekit.runtime._logs.times import format_time


@attrs.define(kw_only=True)
class Selection:
    since_ns: int | None
    bytes_left: int | None
    timestamps: bool
    whole_lines: bool
    lines_to_skip: int = 0
    _unfinished: LogStream | None = None

    @property
    def full(self) -> bool:
        return self.bytes_left == 0

    def apply(self, lines: Iterable[LogLine]) -> Iterator[LogLine]:
        if self.full:
            return
        for line in lines:
            if self.lines_to_skip:
                self.lines_to_skip -= 1
            elif self.since_ns is None or line.time_ns >= self.since_ns:
                yield self._shape(line)
                if self.full:
                    return

    def _shape(self, line: LogLine) -> LogLine:
        data = line.data
        # The kubelet lets either stream continue a line.
        mid_line = self._unfinished is line.stream if self.whole_lines else bool(self._unfinished)
        if self.timestamps and not mid_line:
            data = f"{format_time(line.time_ns)} ".encode() + data
        self._unfinished = line.stream if line.partial else None
        if self.bytes_left is not None:
            data = data[: self.bytes_left]
            self.bytes_left -= len(data)
        return line if data is line.data else LogLine(line.time_ns, line.stream, data)
