"""Where the pieces meet: what a node would do with some pods, and whether it has."""

from typing import TYPE_CHECKING

from nodekit._support.lazy import lazy_exports

__all__ = [
    "Assumption",
    "CgroupFiles",
    "ContainerOutcome",
    "Explanation",
    "Finding",
    "Node",
    "PodOutcome",
    "Report",
    "doctor",
    "explain",
    "open_host",
    "save_snapshot",
]

if TYPE_CHECKING:
    from nodekit.node._archive import open_host
    from nodekit.node._doctor import Finding, Report, doctor
    from nodekit.node._explain import explain
    from nodekit.node._explanation import CgroupFiles, ContainerOutcome, Explanation, PodOutcome
    from nodekit.node._node import Assumption, Node
    from nodekit.node._snapshot import save_snapshot
else:
    __getattr__, __dir__ = lazy_exports(
        __name__, "._node", "._doctor", "._explanation", "._explain", "._archive", "._snapshot"
    )
