"""Finding where a log's last lines start, without reading all of it or keeping any."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nodekit.runtime._logs.cursor import drain
from nodekit.runtime._logs.decoder import Decoder
from nodekit.runtime._logs.file import LogFile

_FIRST_WINDOW_BYTES = 2**14


class Start(NamedTuple):
    """A place in a list of files."""

    file: int
    offset: int

    def seek(self, files: Sequence[LogFile], decoder: Decoder) -> None:
        for file in files:
            file.offset = 0
        if self.offset:
            # From one byte back, so that a record which starts exactly here is kept.
            files[self.file].offset = self.offset - 1
            decoder.discard_record()


def find_tail(
    files: Sequence[LogFile],
    count: int,
    new_decoder: Callable[[], Decoder],
    *,
    margin_bytes: int,
    final: bool,
) -> tuple[Start, int]:
    """Return where to start reading, and how many lines from there come before the last `count`.

    The start is `margin_bytes` earlier than it need be, to take in the first parts of lines.
    """

    def lines_from(start: Start) -> int:
        decoder = new_decoder()
        start.seek(files, decoder)
        return sum(1 for _ in drain(files[start.file :], decoder, final=final))

    window = _FIRST_WINDOW_BYTES
    start = _before_end(files, window)
    while (found := lines_from(start)) < count and start != (0, 0):
        window = 4 * (sum(file.size for file in files[start.file :]) - start.offset)
        start = _before_end(files, window)
    if (earlier := _before_end(files, window + margin_bytes)) != start:
        start, found = earlier, lines_from(earlier)
    return start, max(found - count, 0)


def _before_end(files: Sequence[LogFile], distance: int) -> Start:
    for index, file in reversed(list(enumerate(files))):
        if distance <= file.size:
            # A gzipped file can only be entered at its start.
            return Start(index, 0 if file.compressed else file.size - distance)
        distance -= file.size
    return Start(0, 0)
