"""Something about a gate that stops a program from starting."""

from __future__ import annotations

from typing import Any

import attrs

from nodekit._errors import ParseError
from nodekit._reason import Reason

# To the kubelet, a gate of another release is as unknown as a misspelt one.
_ERROR_CODES = {"removed": "unknown", "later-release": "unknown"}


@attrs.frozen
class GateProblem:
    """One refusal, as data.

    Attributes:
        reason: Its code is `unknown`, `removed`, `later-release`, `not-yet-available`,
            `locked` or `dependency`.
        source: The name of the source whose value caused it, if there is one.
    """

    gate: str
    reason: Reason
    fix: str
    source: str | None = attrs.field(default=None, kw_only=True)

    def __str__(self) -> str:
        return str(self.to_error())

    def to_error(self) -> ParseError:
        """Return the error that applying the value raises."""
        return ParseError(
            f"{self.reason}; {self.fix}",
            code=_ERROR_CODES.get(self.reason.code, self.reason.code),
            where=[self.source] if self.source else [],
        )

    def to_dict(self) -> dict[str, Any]:
        """Return every field, ready for JSON."""
        return attrs.asdict(self, recurse=False) | {"reason": self.reason.to_dict()}
