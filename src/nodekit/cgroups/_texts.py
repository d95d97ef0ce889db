"""What the text of a cgroup's limit file means."""

from __future__ import annotations

from nodekit._cpuset import CPUSet
from nodekit._errors import ParseError, expected
from nodekit._support import scalars
from nodekit.cgroups._cpu import DEFAULT_PERIOD_US

UNLIMITED = -1

_NO_REAL_LIMIT = 2**62  # v1 shows "none" as 2^63 less a page. The kubelet writes 2^62 itself.


def parse_limit(text: str) -> int:
    """Read a number, or -1 for any of the ways to say that there is no limit."""
    try:
        number = UNLIMITED if text in ("max", "") else scalars.integer(text)
    except ParseError:
        raise expected("a number or 'max'", text) from None
    return UNLIMITED if number >= _NO_REAL_LIMIT else number


def parse_cpu_max(text: str) -> tuple[int, int]:
    """Read a quota and a period."""
    quota, _, period = text.partition(" ")
    return parse_limit(quota), parse_limit(period) if period else DEFAULT_PERIOD_US


def meaning(file: str, text: str) -> object:
    """Return a value that is equal for two texts of a file that have the same effect."""
    if file.startswith("cpuset."):
        return CPUSet(text)
    if file == "cpu.max":
        quota, period = parse_cpu_max(text)
        return UNLIMITED if quota == UNLIMITED else (quota, period)
    return parse_limit(text)
