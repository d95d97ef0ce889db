"""From a log file's bytes to lines, with no I/O and in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator

from nodekit.runtime._logs.formats import parse_record
from nodekit.runtime._logs.line import LogLine, LogStream

MAX_LINE_BYTES = 2**20


class Decoder:
    """Cuts chunks into records and, with `whole_lines`, joins each stream's partial ones."""

    def __init__(self, *, stream: LogStream | None, whole_lines: bool) -> None:
        self.malformed = 0
        self._stream, self._whole_lines = stream, whole_lines
        self._record = b""
        self._discarding = False
        self._unfinished: dict[LogStream, tuple[int, bytearray]] = {}

    def discard_record(self) -> None:
        """Ignore everything up to the next newline."""
        self._record, self._discarding = b"", True

    def feed(self, chunk: bytes) -> Iterator[LogLine]:
        *ended, rest = chunk.split(b"\n")
        for piece in ended:
            self._extend(piece)
            yield from self._end_record(b"\n")
        self._extend(rest)

    def end_file(self) -> Iterator[LogLine]:
        """A record never spans files, though a line may."""
        if self._record:
            yield from self._end_record(b"")
        self._discarding = False

    def end_log(self) -> Iterator[LogLine]:
        """Give up waiting for the ends of lines."""
        yield from self.end_file()
        for stream in list(self._unfinished):
            yield self._release(stream)

    def _extend(self, piece: bytes) -> None:
        if self._discarding:
            return
        # Truncating a file under a writer that does not append leaves a hole of zeros.
        self._record = self._record + piece if self._record else piece.lstrip(b"\0")
        if len(self._record) > MAX_LINE_BYTES:
            self.malformed += 1
            self.discard_record()

    def _end_record(self, ending: bytes) -> Iterator[LogLine]:
        if self._discarding:
            self._discarding = False
            return
        part, self._record = parse_record(self._record + ending), b""
        if part is None:
            self.malformed += 1
        elif self._stream in (None, part.stream):
            yield from self._join(part) if self._whole_lines else (part,)

    def _join(self, part: LogLine) -> Iterator[LogLine]:
        held = self._unfinished.get(part.stream)
        if held and len(held[1]) + len(part.data) > MAX_LINE_BYTES:
            yield self._release(part.stream)
        if not part.partial and part.stream not in self._unfinished:
            yield part
            return
        _, data = self._unfinished.setdefault(part.stream, (part.time_ns, bytearray()))
        data.extend(part.data)
        if not part.partial:
            yield self._release(part.stream)

    def _release(self, stream: LogStream) -> LogLine:
        time_ns, data = self._unfinished.pop(stream)
        return LogLine(time_ns, stream, bytes(data))
