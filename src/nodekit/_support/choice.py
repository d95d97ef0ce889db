"""Enumerations that are also their own text."""

from __future__ import annotations

import enum
from typing import NoReturn

from nodekit._errors import expected


class Choice(str, enum.Enum):
    """Members equal their text and print as it. Any other text raises a `ParseError`."""

    def __str__(self) -> str:
        return str(self.value)

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise expected(f"one of {', '.join(cls)}", value, code=cls._error_code())

    @classmethod
    def _error_code(cls) -> str:
        return "invalid"
