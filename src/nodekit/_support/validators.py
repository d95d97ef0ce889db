"""attrs validators that raise nodekit's errors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import attrs

from nodekit._errors import expected


def all_are(
    what: str, test: Callable[[Any], bool]
) -> Callable[[Any, attrs.Attribute[Any], Any], None]:
    """Accept a collection whose items all pass a test, or None."""

    def check(instance: object, attribute: attrs.Attribute[Any], items: Any) -> None:
        for item in items or ():
            if not test(item):
                raise expected(what, item).within(attribute.name)

    return check


def between(low: float, high: float = math.inf) -> Callable[[Any, attrs.Attribute[Any], Any], None]:
    """Accept a number from `low` to `high`, both included, or None."""

    def check(instance: object, attribute: attrs.Attribute[Any], value: Any) -> None:
        if value is not None and not (isinstance(value, int | float) and low <= value <= high):
            what = f"{low} or more" if high == math.inf else f"a number from {low} to {high}"
            raise expected(what, value, code="out-of-range").within(attribute.name)

    return check
