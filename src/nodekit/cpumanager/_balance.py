"""Choosing the NUMA nodes that leave a machine most even, without trying every choice.

The kubelet scores each combination of nodes by the standard deviation of the free counts that
it leaves, and keeps the first of the best. The total left is the same for all of them, so the
score falls as the *gain* rises: the drop in the sum of squared counts. Drawing from fuller nodes
gains more, which bounds what any partial choice can still reach.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from nodekit._support.budget import Budget


class _Pick(NamedTuple):
    """Positions in a list of nodes, and the score that drawing from them leaves."""

    score: float
    positions: tuple[int, ...]


class Plan(NamedTuple):
    """Each of `members` gives an equal share, and the rest is dealt to `subset`."""

    score: float
    members: tuple[int, ...]
    subset: tuple[int, ...]
    with_room: tuple[int, ...]
    """The members that the subset was chosen from."""


def deal(free: Sequence[int], groups: int, group_size: int) -> list[int] | None:
    """Go round the nodes a group at a time. Return whose turn each was, or None if short."""
    room = [count // group_size for count in free]
    if sum(room) < groups:
        return None
    turns: list[int] = []
    lap = 0
    while len(turns) < groups:
        turns += (position for position, most in enumerate(room) if most > lap)
        lap += 1
    return turns[:groups]


class Balancer:
    """Plans one take of `count` CPUs, in groups, from nodes with these free counts."""

    def __init__(self, free: Sequence[int], count: int, group_size: int, budget: Budget) -> None:
        self._free, self._count, self._group = free, count, group_size
        self._budget = budget
        left = sum(free) - count
        mean = _round(left / len(free))
        self._deviations = sum(n * n for n in free) - 2 * mean * left + len(free) * mean * mean

    def share(self, width: int) -> int:
        return self._count // width // self._group * self._group

    def plan(self, width: int) -> Plan | None:
        """Return the best way to use exactly `width` nodes, if there is one."""
        share = self.share(width)
        groups = (self._count - width * share) // self._group
        eligible = [position for position, count in enumerate(self._free) if count >= share]
        plans: dict[tuple[int, ...], Plan] = {}

        def score(chosen: tuple[int, ...]) -> float:
            if chosen not in plans:
                plans[chosen] = self._with_rest(tuple(eligible[i] for i in chosen), share, groups)
            return plans[chosen].score

        def best_case(counts: list[int]) -> float:
            return self._best_case(0, counts, share, groups)

        best = self._search([self._free[p] for p in eligible], width, score, best_case)
        return best and plans[best.positions]

    def _with_rest(self, members: tuple[int, ...], share: int, groups: int) -> Plan:
        """Find the subset to deal the rest to. Larger subsets come first, and so win ties."""
        gain = sum(_gain(self._free[member], share) for member in members)
        if not groups:
            return Plan(self._score(gain), members, (), ())
        with_room = tuple(m for m in members if self._free[m] - share >= self._group)
        left = [self._free[member] - share for member in with_room]
        ideal = self._best_case(gain, left, 0, groups)

        def score(chosen: tuple[int, ...]) -> float:
            counts = [left[position] for position in chosen]
            turns = deal(counts, groups, self._group)
            dealt = gain
            for turn in turns or ():
                dealt += _gain(counts[turn], self._group)
                counts[turn] -= self._group
            return math.inf if turns is None else self._score(dealt)

        def best_case(counts: list[int]) -> float:
            return self._best_case(gain, counts, self._group, groups - len(counts))

        plan = Plan(math.inf, members, (), with_room)
        for size in range(len(left), 0, -1):
            if plan.score <= ideal:
                break
            # Nodes past the first `groups` get nothing: they only have to come after the others.
            idle = max(size - groups, 0)
            dealt_to = left[: len(left) - idle]
            if best := self._search(dealt_to, size - idle, score, best_case, to_beat=plan.score):
                after = best.positions[-1] + 1
                subset = (*best.positions, *range(after, after + idle))
                plan = Plan(best.score, members, tuple(with_room[i] for i in subset), with_room)
        return plan

    def _search(
        self,
        counts: Sequence[int],
        size: int,
        score: Callable[[tuple[int, ...]], float],
        best_case: Callable[[list[int]], float],
        *,
        to_beat: float = math.inf,
    ) -> _Pick | None:
        """Return the first choice of `size` positions, in lexicographic order, of least score."""
        fullest = tuple(sorted(heapq.nlargest(size, range(len(counts)), key=counts.__getitem__)))
        ideal = best_case([counts[position] for position in fullest])
        if len(fullest) < size or ideal >= to_beat:
            return None
        guess = _Pick(score(fullest), fullest)
        best = None

        def extensions(chosen: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
            tried = set()  # Of nodes with the same count, a later one can only tie.
            missing = size - len(chosen) - 1
            for position in range(chosen[-1] + 1 if chosen else 0, len(counts) - missing):
                if counts[position] not in tried and self._budget.spend(len(counts) // 2 + 1):
                    tried.add(counts[position])
                    longer = (*chosen, position)
                    completion = sorted(counts[position + 1 :], reverse=True)[:missing]
                    hope = best_case([counts[p] for p in longer] + completion)
                    if hope <= guess.score and hope < to_beat:
                        yield longer

        stack = [extensions(())]
        while stack and to_beat > ideal:
            if (chosen := next(stack[-1], None)) is None:
                stack.pop()
            elif len(chosen) < size:
                stack.append(extensions(chosen))
            elif (found := score(chosen)) < to_beat:
                best, to_beat = _Pick(found, chosen), found
        return guess if guess.score < to_beat else best  # The guess, if the budget ran out.

    def _best_case(self, gain: int, counts: list[int], each: int, groups: int) -> float:
        """Score taking `each` from every node, then each group from whichever is fullest."""
        gain += each * (2 * sum(counts) - each * len(counts))
        fullest_first = sorted(each - count for count in counts)
        for _ in range(groups):
            if not fullest_first or -fullest_first[0] < self._group:
                return math.inf
            count = -heapq.heapreplace(fullest_first, fullest_first[0] + self._group)
            gain += _gain(count, self._group)
        return self._score(gain)

    def _score(self, gain: int) -> float:
        return _round(math.sqrt(max(self._deviations - gain, 0) / len(self._free)))


def _gain(count: int, taken: int) -> int:
    return taken * (2 * count - taken)


def _round(number: float) -> float:
    return math.floor(number * 1000 + 0.5) / 1000
