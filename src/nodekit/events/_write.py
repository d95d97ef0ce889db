"""One request for the API server."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal

import attrs

from nodekit.events._notice import Notice
from nodekit.events._wire import time_text


@attrs.frozen(kw_only=True)
class Write:
    """A core/v1 Event to create, or to patch.

    A server forgets events, by default after an hour. If a patch gets a 404, create `body`.
    """

    verb: Literal["create", "patch"]
    name: str
    notice: Notice
    """As it is to appear: with its component, and its message combined and cut."""
    node_name: str
    count: int
    first_seen: datetime
    last_seen: datetime

    @property
    def namespace(self) -> str:
        """The namespace that the Event belongs in."""
        return self.notice.subject.namespace or "default"

    @property
    def patch(self) -> dict[str, Any]:
        """What a repeat changes, as a merge patch or a strategic one."""
        return {
            "message": self.notice.message,
            "count": self.count,
            "lastTimestamp": time_text(self.last_seen),
        }

    @property
    def body(self) -> dict[str, Any]:
        """The whole Event, ready for JSON. Each read gives a new dict."""
        notice = self.notice
        metadata: dict[str, Any] = {"name": self.name, "namespace": self.namespace}
        if notice.annotations:
            metadata["annotations"] = dict(notice.annotations)
        # No `eventTime`: with it, the server demands the fields of the newer API as well.
        return {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": metadata,
            "involvedObject": notice.subject.to_dict(),
            "type": notice.type,
            "reason": notice.reason,
            "firstTimestamp": time_text(self.first_seen),
            **self.patch,
            "source": {"component": notice.component, "host": self.node_name},
            "reportingComponent": notice.component,
            "reportingInstance": self.node_name,
        }

    def __str__(self) -> str:
        return f"{self.verb} {self.notice}" + (f" (x{self.count})" if self.count > 1 else "")

    def to_dict(self) -> dict[str, Any]:
        """Return it as plain data, ready for JSON."""
        patch = self.patch if self.verb == "patch" else None
        return {"verb": self.verb, "body": self.body, "patch": patch}
