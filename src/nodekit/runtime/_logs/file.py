"""One open log file, plain or gzipped."""

from __future__ import annotations

import gzip
import os
import stat
import zlib
from pathlib import Path

from nodekit._errors import HostError

_CHUNK_BYTES = 2**16
_HEAD_BYTES = 4096
_GZIP_MAGIC = b"\x1f\x8b"


class LogFile:
    """A file that stays readable when it is renamed or removed.

    Attributes:
        head: Its first bytes. They hold a timestamp, so they identify it even once it has
            been copied or compressed.
        size: Its size on disk when it was opened.
        offset: Where the next read starts, in uncompressed bytes.
        damaged: Whether decompression has failed.
    """

    def __init__(self, path: Path) -> None:
        # Opening a FIFO would block.
        if not stat.S_ISREG(path.stat().st_mode):
            raise HostError("not a regular file", code="log-unreadable", where=[str(path)])
        self._raw = path.open("rb", buffering=0)
        self._stat = os.fstat(self._raw.fileno())
        self.compressed = self._raw.read(2) == _GZIP_MAGIC
        self._raw.seek(0)
        self._content = gzip.GzipFile(fileobj=self._raw) if self.compressed else self._raw
        self.size, self.offset, self.damaged = self._stat.st_size, 0, False
        self.head = self._read_at(0, _HEAD_BYTES)

    def read(self, *, growing: bool) -> bytes:
        """Return the next chunk. Unless `growing`, the file ends where it did when opened."""
        left = _CHUNK_BYTES if growing or self.compressed else max(self.size - self.offset, 0)
        chunk = self._read_at(self.offset, min(left, _CHUNK_BYTES))
        self.offset += len(chunk)
        return chunk

    def is_same_file(self, other: LogFile) -> bool:
        return os.path.samestat(self._stat, other._stat)

    def is_copy_of(self, other: LogFile) -> bool:
        if not self.head and not other.head:  # Damaged from the start.
            return self.is_same_file(other)
        shared = min(len(self.head), len(other.head))
        # The zeros of a sparse file identify nothing.
        return bool(self.head[:shared].strip(b"\0")) and self.head[:shared] == other.head[:shared]

    def was_truncated(self) -> bool:
        """Whether it was emptied, even if it has since grown past where it was."""
        if self.compressed:
            return False
        if os.fstat(self._raw.fileno()).st_size < self.offset:
            return True
        head = self._read_at(0, _HEAD_BYTES)
        if not head.startswith(self.head):
            return True
        self.head = head
        return False

    def is_at(self, path: Path) -> bool:
        try:
            return os.path.samestat(path.stat(), self._stat)
        except FileNotFoundError:
            return False

    def was_replaced(self, path: Path) -> bool:
        """Whether the writer has moved on to another file at `path`.

        It writes to a renamed file until told to reopen, so an empty new one proves nothing.
        """
        try:
            current = path.stat()
        except FileNotFoundError:
            return False
        return current.st_size > 0 and not os.path.samestat(current, self._stat)

    def close(self) -> None:
        self._content.close()
        self._raw.close()

    def _read_at(self, offset: int, count: int) -> bytes:
        try:
            self._content.seek(offset)
            if isinstance(self._content, gzip.GzipFile):
                return self._content.read1(count)  # read() drops what precedes any damage.
            return self._content.read(count)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            self.damaged = True
            return b""
