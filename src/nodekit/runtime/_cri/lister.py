"""Listing every pod, cheaply when nothing has changed."""

from __future__ import annotations

from operator import attrgetter

from nodekit.runtime._cri import pods
from nodekit.runtime._cri.connection import Connection
from nodekit.runtime._values import ListedPod

_ID_AND_STATE = attrgetter("id", "state")


class Lister:
    """Of all that a listing shows of a sandbox or a container, only its state ever changes."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._last: tuple[object, list[ListedPod]] = None, []

    def list_pods(self) -> list[ListedPod]:
        sandboxes = self._connection.call("list_podsandbox").items
        containers = self._connection.call("list_containers").containers
        # The replies' bytes would not do, since runtimes list in a random order.
        states = dict(map(_ID_AND_STATE, sandboxes)), dict(map(_ID_AND_STATE, containers))
        known, listing = self._last
        if states != known:
            listing = pods.to_listing(sandboxes, containers)
            self._last = states, listing
        return list(listing)
