"""Reading the per-CPU files of sysfs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from nodekit._cpuset import MAX_ID, CPUSet
from nodekit._errors import expected
from nodekit._support import kernel

T = TypeVar("T")

_MASK = re.compile(r"[0-9a-fA-F]{1,8}(?:,[0-9a-fA-F]{8})*|[0-9a-fA-F]+")


def numbered(directory: str, prefix: str) -> list[int]:
    """Return each n for which `directory` has an entry named `prefix` and n, in order."""
    start = len(prefix)
    numbers = sorted(
        int(name[start:])
        for name in kernel.list_directory(directory)
        if name[start:].isdecimal() and name.startswith(prefix)
    )
    if numbers and numbers[-1] > MAX_ID:
        raise expected(f"ids up to {MAX_ID}", f"{prefix}{numbers[-1]}").within(directory)
    return numbers


def read_each(
    directories: Sequence[str], names: Iterable[str], parse: Callable[[str], T]
) -> list[T | None]:
    """Read one file from each directory. `names` are its spellings on different kernels.

    Siblings share most contents, so each distinct one is parsed once.
    """
    spellings = list(names)
    parsed: dict[bytes | None, T | None] = {None: None}
    values = []
    for directory in directories:
        for name in spellings:
            data = kernel.read_bytes(directory + name)
            if data is not None:
                if name is not spellings[0]:  # It will be the right one for the others too.
                    spellings.sort(key=name.__ne__)
                break
        if data not in parsed:
            parsed[data] = kernel.parse_content(directory + name, data or b"", parse)
        values.append(parsed[data])
    return values


def parse_mask(text: str) -> int:
    if text and not _MASK.fullmatch(text):
        raise expected("a hexadecimal CPU mask such as '00000000,000000ff'", text)
    return int(text.replace(",", "") or "0", 16)


def parse_list(text: str) -> CPUSet:
    return CPUSet(() if text == "(null)" else text)  # Some kernels print an unset list so.


def parse_distances(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.split()))
    except ValueError:
        raise expected("distances such as '10 21'", text) from None
