"""Where the pieces meet: what one node would do with a list of pods."""

from nodekit.node._explain import explain
from nodekit.node._explanation import CgroupFiles, ContainerOutcome, Explanation, PodOutcome
from nodekit.node._node import Assumption, Node

__all__ = [
    "Assumption",
    "CgroupFiles",
    "ContainerOutcome",
    "Explanation",
    "Node",
    "PodOutcome",
    "explain",
]
