"""Converters whose errors name their field."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from nodekit._errors import ParseError, raise_problems

T = TypeVar("T")


def read(name: str, reader: Callable[[Any], T], value: object) -> T:
    try:
        return reader(value)
    except ParseError as error:
        raise error.within(name) from None


def settle(instance: object, **readers: Callable[[Any], object]) -> None:
    """Replace each field of a frozen value with what its reader makes of it."""
    problems = []
    for name, reader in readers.items():
        try:
            object.__setattr__(instance, name, read(name, reader, getattr(instance, name)))
        except ParseError as error:
            problems.append(error)
    raise_problems(problems)
