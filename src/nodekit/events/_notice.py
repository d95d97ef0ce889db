"""One thing that happened, before it is counted or combined."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import attrs

from nodekit._errors import expected, printable
from nodekit._support.frozen import FrozenDict
from nodekit.events import _wire
from nodekit.events._fields import settle
from nodekit.events._subject import Subject


@attrs.frozen(kw_only=True)
class Notice:
    """Something to tell the cluster. Many notices may end up as one Event."""

    subject: Subject
    reason: str
    """The Event's `reason`: a word in UpperCamelCase, such as `Evicted`."""
    message: str
    type: Literal["Normal", "Warning"] = "Normal"
    annotations: Mapping[str, str] = FrozenDict()
    component: str = ""
    """Who is speaking, if not the recorder's own component. Each has its own budgets."""

    def __attrs_post_init__(self) -> None:
        settle(
            self,
            subject=_subject,
            reason=_wire.filled,
            message=_wire.text,
            type=_type,
            annotations=_wire.annotation_map,
            component=_wire.text,
        )

    def __str__(self) -> str:
        return printable(f"{self.type} {self.reason} {self.subject}: {self.message}")

    def to_dict(self) -> dict[str, Any]:
        """Return it as plain data, ready for JSON."""
        plain = {"subject": self.subject.to_dict(), "annotations": dict(self.annotations)}
        return attrs.asdict(self, recurse=False) | plain


def _subject(value: object) -> Subject:
    if not isinstance(value, Subject):
        raise expected("a Subject, such as Subject.pod(pod) or Subject.node(name)", value)
    return value


def _type(value: object) -> object:
    if value not in ("Normal", "Warning"):
        raise expected("'Normal' or 'Warning'", value)
    return value
