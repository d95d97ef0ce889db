"""What a call to a runtime raises."""

from nodekit._errors import NodekitError


class RuntimeCallError(NodekitError):
    """The runtime could not be reached, gave no answer in time, or refused."""


class NotFoundError(RuntimeCallError):
    """The sandbox or container does not exist."""
