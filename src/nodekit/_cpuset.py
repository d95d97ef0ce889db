"""Sets of CPU ids, held as one integer with a bit for each."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Set
from typing import TypeAlias

import attrs

from nodekit._errors import ParseError, expected

MAX_ID = 65535  # Linux supports 8192 CPUs. The bound keeps a mask at 8 KiB.

# Each end is a Go integer, so it may carry a sign: "+1" and "0--0" are valid.
_ITEM = re.compile(r"\+?([0-9]+)(?:-(?:\+?([0-9]+)|-(0+)))?")
_RUN = re.compile("1+")


@attrs.frozen(init=False, repr=False, eq=False)
class CPUSet(Set[int]):
    """An immutable set of CPU ids, in the kernel's list format. It iterates in order.

    The right side of an operator may be anything that the constructor takes: list text,
    one id, or an iterable of ids.

    >>> CPUSet("0-7") - "2,3"
    CPUSet('0-1,4-7')
    >>> list(CPUSet([9, 8, 1]))
    [1, 8, 9]
    >>> CPUSet("0-1") == {0, 1}
    True
    """

    mask: int
    """The set as an integer: CPU n is bit n."""

    def __init__(self, cpus: CPUSetLike = ()) -> None:
        object.__setattr__(self, "mask", mask_of(cpus))

    @classmethod
    def from_mask(cls, mask: int) -> CPUSet:
        """Build the set whose members are the bits of `mask`."""
        if mask < 0 or mask.bit_length() > MAX_ID + 1:
            raise expected(f"a mask of 0 or more, with no bit above {MAX_ID}", mask)
        cpus = cls.__new__(cls)
        object.__setattr__(cpus, "mask", mask)
        return cpus

    def __contains__(self, cpu: object) -> bool:
        return isinstance(cpu, int) and cpu >= 0 and bool(self.mask >> cpu & 1)

    def __iter__(self) -> Iterator[int]:
        for start, stop in self._runs():
            yield from range(start, stop)

    def __len__(self) -> int:
        return self.mask.bit_count()

    def __str__(self) -> str:
        return ",".join(
            f"{start}-{stop - 1}" if stop - start > 1 else str(start)
            for start, stop in self._runs()
        )

    def __repr__(self) -> str:
        return f"CPUSet({str(self)!r})"

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def __eq__(self, other: object) -> bool:
        return self.mask == other.mask if isinstance(other, CPUSet) else Set.__eq__(self, other)

    def __hash__(self) -> int:
        return hash(frozenset(self))  # Equal to a frozenset, so it must hash like one.

    def __and__(self, other: CPUSetLike) -> CPUSet:
        return self.from_mask(self.mask & mask_of(other))

    def __or__(self, other: CPUSetLike) -> CPUSet:  # type: ignore[override]
        return self.from_mask(self.mask | mask_of(other))

    def __xor__(self, other: CPUSetLike) -> CPUSet:  # type: ignore[override]
        return self.from_mask(self.mask ^ mask_of(other))

    def __sub__(self, other: CPUSetLike) -> CPUSet:
        return self.from_mask(self.mask & ~mask_of(other))

    def __rsub__(self, other: CPUSetLike) -> CPUSet:
        return self.from_mask(mask_of(other) & ~self.mask)

    __rand__ = __and__
    __ror__ = __or__
    __rxor__ = __xor__  # type: ignore[assignment]

    def __le__(self, other: CPUSetLike) -> bool:
        return not self.mask & ~mask_of(other)

    def __ge__(self, other: CPUSetLike) -> bool:
        return not mask_of(other) & ~self.mask

    def __lt__(self, other: CPUSetLike) -> bool:
        return CPUSet(other) > self

    def __gt__(self, other: CPUSetLike) -> bool:
        mask = mask_of(other)
        return mask != self.mask and not mask & ~self.mask

    def isdisjoint(self, other: CPUSetLike) -> bool:
        """Return whether the two sets share no CPU."""
        return not self.mask & mask_of(other)

    def _runs(self) -> Iterator[tuple[int, int]]:
        return (run.span() for run in _RUN.finditer(bin(self.mask)[:1:-1]))


CPUSetLike: TypeAlias = CPUSet | str | int | Iterable[int]
"""What `CPUSet` takes: list text such as `"0-3,8"`, one id, or several."""


def mask_of(cpus: CPUSetLike) -> int:
    """Return the bit mask of anything that names CPUs."""
    if isinstance(cpus, CPUSet):
        return cpus.mask
    if isinstance(cpus, str):
        return _parse(cpus)
    if isinstance(cpus, bytes):
        raise _malformed(cpus)
    mask = 0
    for cpu in cpus if isinstance(cpus, Iterable) else (cpus,):
        if isinstance(cpu, bool) or not hasattr(cpu, "__index__") or not 0 <= cpu <= MAX_ID:
            raise expected(f"a CPU id from 0 to {MAX_ID}", cpu)
        mask |= 1 << int(cpu)
    return mask


def bits(mask: int) -> Iterator[int]:
    """Yield the positions of a mask's set bits, lowest first."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def _parse(text: str) -> int:
    mask = 0
    for item in text.split(",") if text else ():
        match = _ITEM.fullmatch(item)
        if not match:
            raise _malformed(text)
        first, last = _read_id(match[1], text), _read_id(match[2] or match[3] or match[1], text)
        if first > last:
            raise expected("each range of a CPU list to go upward, as in '2-5'", text)
        mask |= (2 << last) - (1 << first)
    return mask


def _read_id(digits: str, text: str) -> int:
    digits = digits.lstrip("0") or "0"
    if len(digits) > len(str(MAX_ID)) or int(digits) > MAX_ID:
        raise expected(f"CPU ids from 0 to {MAX_ID}", text)
    return int(digits)


def _malformed(value: object) -> ParseError:
    return expected("a CPU list such as '0-3,8', without spaces", value)
