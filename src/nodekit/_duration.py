"""Lengths of time, read and printed as Go does."""

from __future__ import annotations

import math
import re
from datetime import timedelta
from typing import TypeAlias

import attrs

from nodekit._errors import ParseError, expected

MAX_LENGTH = 1000

_SECOND = 10**9
_LIMIT = 2**63
_UNITS = {
    "ns": 1,
    "us": 10**3,
    "\N{MICRO SIGN}s": 10**3,
    "\N{GREEK SMALL LETTER MU}s": 10**3,
    "ms": 10**6,
    "s": _SECOND,
    "m": 60 * _SECOND,
    "h": 3600 * _SECOND,
}
_TERM = re.compile(r"(?=.)([0-9]*)(?:\.([0-9]*))?([^0-9.]*)", re.DOTALL)


@attrs.frozen(init=False, repr=False, order=False)
class Duration:
    """A length of time in whole nanoseconds, from Go text, seconds or a `timedelta`.

    >>> Duration("1m30s").seconds
    90.0
    >>> print(Duration(180), Duration(0.25))
    3m0s 250ms

    Raises:
        ParseError: With the code `invalid-duration`, `missing-unit` or `unknown-unit`.
    """

    nanos: int

    def __init__(self, value: DurationLike = 0) -> None:
        nanos = _to_nanos(value)
        if not -_LIMIT <= nanos < _LIMIT:
            raise _too_long(value)
        object.__setattr__(self, "nanos", nanos)

    @property
    def seconds(self) -> float:
        """The length in seconds."""
        return self.nanos / _SECOND

    @property
    def total_microseconds(self) -> int:
        """The length in microseconds, rounded down."""
        return self.nanos // 1000

    def __lt__(self, other: DurationLike) -> bool:
        return self.nanos < _to_nanos(other)

    def __le__(self, other: DurationLike) -> bool:
        return self.nanos <= _to_nanos(other)

    def __gt__(self, other: DurationLike) -> bool:
        return self.nanos > _to_nanos(other)

    def __ge__(self, other: DurationLike) -> bool:
        return self.nanos >= _to_nanos(other)

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def __bool__(self) -> bool:
        return self.nanos != 0

    def __repr__(self) -> str:
        return f"Duration({str(self)!r})"

    def __str__(self) -> str:
        sign, nanos = "-" * (self.nanos < 0), abs(self.nanos)
        if 0 < nanos < _SECOND:
            unit = next(unit for unit in ("ms", "\N{MICRO SIGN}s", "ns") if nanos >= _UNITS[unit])
            return f"{sign}{_decimal(nanos, _UNITS[unit])}{unit}"
        minutes, nanos = divmod(nanos, _UNITS["m"])
        hours, minutes = divmod(minutes, 60)
        larger = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
        return f"{sign}{larger}{_decimal(nanos, _SECOND)}s"


DurationLike: TypeAlias = Duration | str | int | float | timedelta
"""What `Duration` takes: Go text such as `"1m30s"`, seconds, or a `timedelta`."""


def _decimal(nanos: int, unit: int) -> str:
    whole, rest = divmod(nanos, unit)
    return f"{whole}.{str(unit + rest)[1:].rstrip('0')}" if rest else str(whole)


def _to_nanos(value: object) -> int:
    if isinstance(value, Duration):
        return value.nanos
    if isinstance(value, str):
        return _parse(value)
    if isinstance(value, timedelta):
        return value // timedelta(microseconds=1) * 1000
    if isinstance(value, int) and not isinstance(value, bool):
        return value * _SECOND
    if isinstance(value, float) and math.isfinite(value * _SECOND):
        return round(value * _SECOND)
    raise _malformed(value, "invalid-duration")


def _parse(text: str) -> int:
    terms = text[1:] if text.startswith(("+", "-")) else text
    if terms == "0":
        return 0
    if not terms or len(terms) > MAX_LENGTH:
        raise _malformed(text, "invalid-duration")
    total = 0
    for whole, fraction, unit in _TERM.findall(terms):
        if not whole + fraction:
            raise _malformed(text, "invalid-duration")
        if int(whole or 0) > _LIMIT:
            raise _too_long(text)
        if unit not in _UNITS:
            raise _malformed(text, "unknown-unit" if unit else "missing-unit")
        total += int(whole or 0) * _UNITS[unit] + _fraction_nanos(fraction, _UNITS[unit])
        if total > _LIMIT:
            raise _too_long(text)
    return -total if text.startswith("-") else total


def _fraction_nanos(digits: str, unit: int) -> int:
    """Go keeps the digits that fit 64 bits and scales them in floats; its rounding shows."""
    number, scale = 0, 1.0
    for digit in digits:
        longer = number * 10 + int(digit)
        if longer > _LIMIT:
            break
        number, scale = longer, scale * 10
    return int(number * (unit / scale))


def _malformed(value: object, code: str) -> ParseError:
    return expected(
        "a duration such as '90s', '1m30s' or '250ms' (units: ns us ms s m h)", value, code=code
    )


def _too_long(value: object) -> ParseError:
    return expected("a duration of at most 292 years", value, code="invalid-duration")
