"""Container runtimes: listing and inspecting pods, and reading their logs."""

from typing import TYPE_CHECKING

from nodekit._support.lazy import lazy_exports

__all__ = [
    "InspectedContainer",
    "InspectedPod",
    "InspectedSandbox",
    "ListedContainer",
    "ListedPod",
    "NotFoundError",
    "ProcessRuntime",
    "RuntimeCallError",
    "State",
]

if TYPE_CHECKING:
    from nodekit.runtime._errors import NotFoundError, RuntimeCallError
    from nodekit.runtime._processes import ProcessRuntime
    from nodekit.runtime._values import (
        InspectedContainer,
        InspectedPod,
        InspectedSandbox,
        ListedContainer,
        ListedPod,
        State,
    )
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        "._errors",
        "._values",
        "._processes",
    )
