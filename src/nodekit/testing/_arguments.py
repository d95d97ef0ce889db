"""Checks on what a fake runtime is given."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from nodekit._duration import Duration, DurationLike
from nodekit._errors import expected

if TYPE_CHECKING:
    pass


def as_id(id: str) -> str:
    if not isinstance(id, str) or not (bare := id.rpartition("://")[2]):
        raise expected("the id of a container or sandbox", id)
    return bare


def as_words(command: Iterable[str]) -> tuple[str, ...]:
    if isinstance(command, str) or not (words := tuple(command)):
        raise expected("a program and its arguments, such as ['ls', '/']", command)
    return words


def as_seconds(length: DurationLike) -> float:
    if Duration(length) < 0:
        raise expected("a duration of 0 or more", length)
    return Duration(length).seconds
