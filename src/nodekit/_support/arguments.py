"""Checks on the kinds of argument that every piece takes."""

from __future__ import annotations

import inspect
from typing import TypeVar

from nodekit._errors import expected

T = TypeVar("T")


def settings_or(default: T, settings: T | None) -> T:
    """Read an optional `settings`. Each piece has a `Settings`, so a mix-up is easy."""
    if settings is None:
        return default
    if not isinstance(settings, kind := type(default)):
        piece = kind.__module__.split(".")[1]
        raise expected(f"{piece}.{kind.__name__}", settings).within("settings")
    return settings


def require_function(name: str, function: object, *, what: str = "a plain function") -> None:
    """Refuse a callback that cannot be called, or whose call would only make a coroutine."""
    if not callable(function) or any(
        map(inspect.iscoroutinefunction, (function, type(function).__call__))
    ):
        raise expected(what, function).within(name)
