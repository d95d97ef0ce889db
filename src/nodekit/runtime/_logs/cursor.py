"""A position in a log, which moves on from file to file and survives rotation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from nodekit.runtime._logs.decoder import Decoder
from nodekit.runtime._logs.file import LogFile
from nodekit.runtime._logs.line import LogLine
from nodekit.runtime._logs.rotation import open_files


def drain(files: Sequence[LogFile], decoder: Decoder, *, final: bool) -> Iterator[LogLine]:
    """Decode the files as they were when opened. If `final`, unfinished lines come too."""
    for file in files:
        while chunk := file.read(growing=False):
            yield from decoder.feed(chunk)
        decoder.malformed += file.damaged
        if file is not files[-1]:
            yield from decoder.end_file()
    if final:
        yield from decoder.end_log()


class Cursor:
    """Holds the files that are still to be read, the one being read first."""

    def __init__(self, path: Path, decoder: Decoder, *, rotated: bool) -> None:
        self._path, self._decoder, self._rotated = path, decoder, rotated
        self.files = open_files(path, rotated=rotated)
        self._known = list(self.files)

    def drop(self, count: int) -> None:
        for file in self.files[:count]:
            file.close()
        del self.files[:count]

    def close(self) -> None:
        self.drop(len(self.files))

    def advance(self) -> list[LogLine] | None:
        """Decode one more chunk, or return None if there is nothing new."""
        if not self.files:
            self.files = self._open_unread()
            return [] if self.files else None
        file = self.files[0]
        if file.was_truncated():
            return self._resume_in_copy(file)
        # Asked before reading, so that the writer's last words in the old file are not missed.
        finished = len(self.files) > 1 or self._was_left(file)
        if chunk := file.read(growing=True):
            return list(self._decoder.feed(chunk))
        if not finished:
            return None
        if len(self.files) == 1:
            # What replaced it may be a copy of it, which has grown since.
            return self._resume_in_copy(file)
        self.drop(1)
        return self._end(file)

    def _was_left(self, file: LogFile) -> bool:
        """Whether the writer has moved on, if only to a file that has been rotated in turn."""
        if file.is_at(self._path):
            return False
        if file.was_replaced(self._path):
            return True
        files = open_files(self._path, rotated=self._rotated)
        for other in files:
            other.close()
        if not files or (newest := files[-1]).is_same_file(file):
            return False
        if newest.is_copy_of(file):
            return not newest.compressed
        return not any(map(newest.is_copy_of, self._known))

    def _resume_in_copy(self, left: LogFile) -> list[LogLine]:
        self.close()
        self._known.remove(left)
        self.files = self._open_unread()
        for index, copy in enumerate(self.files):
            if copy.is_copy_of(left):
                copy.offset = left.offset if copy.compressed else min(left.offset, copy.size)
                self.drop(index)
                return []
        return self._end(left)

    def _end(self, file: LogFile) -> list[LogLine]:
        self._decoder.malformed += file.damaged
        return list(self._decoder.end_file())

    def _open_unread(self) -> list[LogFile]:
        """Open the files that are newer than all known ones: it may have rotated many times."""
        files = open_files(self._path, rotated=self._rotated)
        read = [n for n, file in enumerate(files, 1) if any(map(file.is_copy_of, self._known))]
        count = max(read, default=0)
        for file in files[:count]:
            file.close()
        self._known = files or self._known
        return files[count:]
