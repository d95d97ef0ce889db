"""A bound on a search."""

from __future__ import annotations

import attrs

SEARCH_LIMIT = 200_000


@attrs.define
class Budget:
    """Counts work and not time, so that a search that is cut short is still repeatable."""

    left: int
    exhausted: bool = False
    """Whether any work was refused."""

    def spend(self, work: int) -> bool:
        """Return whether there was room for this much."""
        self.left -= work
        self.exhausted = self.left < 0
        return not self.exhausted
