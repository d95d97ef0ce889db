"""Which of the decoded lines are handed out, and in what form."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import attrs

from nodekit.runtime._logs.line import LogLine
from nodekit.runtime._logs.times import format_time


@attrs.define(kw_only=True)
class Selection:
    since_ns: int | None
    bytes_left: int | None
    timestamps: bool
    lines_to_skip: int = 0
    _mid_line: bool = False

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
        if self.timestamps and not self._mid_line:
            data = f"{format_time(line.time_ns)} ".encode() + data
        self._mid_line = line.partial
        if self.bytes_left is not None:
            data = data[: self.bytes_left]
            self.bytes_left -= len(data)
        return line if data is line.data else LogLine(line.time_ns, line.stream, data)
