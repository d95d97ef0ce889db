"""Release numbers, as far as gates care: major and minor."""

from __future__ import annotations

import re

import attrs

from nodekit._errors import expected

_PATTERN = r"v?([0-9]{1,9})\.([0-9]{1,9})(?:\.[0-9]+)?(?:[-+][-+.0-9A-Za-z]*)?"


@attrs.frozen(init=False, repr=False, order=True)
class Version:
    """A major and a minor number, ordered numerically. What follows them is dropped.

    >>> Version("v1.34.2-eks-113cf36")
    Version('1.34')
    >>> Version("1.9") < Version("1.10")
    True

    Raises:
        ParseError: With the code `invalid-version`.
    """

    major: int
    minor: int

    def __init__(self, value: Version | str) -> None:
        if isinstance(value, Version):
            self.__attrs_init__(value.major, value.minor)
        elif isinstance(value, str) and (match := re.fullmatch(_PATTERN, value)):
            self.__attrs_init__(int(match[1]), int(match[2]))
        else:  # Floats too: 1.30 would read as 1.3.
            what = "a version as text, such as '1.34' or 'v1.34.2'"
            raise expected(what, value, code="invalid-version")

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"

    def __repr__(self) -> str:
        return f"Version({str(self)!r})"
