"""Reads what a user asks for: a mapping, or the text `A=true,B=false`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

from nodekit._errors import ParseError, expected, quote
from nodekit._support.scalars import boolean

Overrides: TypeAlias = Mapping[str, bool | str] | str


def read_overrides(overrides: Overrides) -> tuple[dict[str, bool], list[ParseError]]:
    """Return the values that can be read, and a problem for each that cannot, in order."""
    entries: list[tuple[str, bool, object]]
    if isinstance(overrides, str):
        pieces = (piece.partition("=") for piece in overrides.split(",") if piece)
        entries = [(name.strip(), bool(equals), value.strip()) for name, equals, value in pieces]
    elif isinstance(overrides, Mapping):
        entries = [(name, True, value) for name, value in overrides.items()]
    else:
        raise expected("a mapping of gate names to booleans, or 'A=true,B=false'", overrides)

    values, problems = {}, []
    for name, has_value, value in entries:
        if not has_value:
            message = f"feature gate {quote(name)} has no value; write NAME=true or NAME=false"
            problems.append(ParseError(message, code="missing-value"))
            continue
        try:
            values[name] = boolean(value)
        except ParseError as error:
            problems.append(error.within(f"feature gate {quote(name)}"))
    return values, problems
