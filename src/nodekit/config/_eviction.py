"""The eviction fields of a KubeletConfiguration."""

from __future__ import annotations

from nodekit._errors import ParseError
from nodekit._reason import Reason
from nodekit._support import scalars
from nodekit._support.fields import Fields
from nodekit._thresholds import DEFAULT_HARD, Threshold, parse_thresholds


def read_thresholds(fields: Fields, *, defaulted: bool) -> tuple[Threshold, ...]:
    hard = fields.mapping("evictionHard", scalars.scalar_text)
    if not defaulted and _keeps_defaults(fields):
        hard = {**DEFAULT_HARD, **hard}
    try:
        return parse_thresholds(
            hard=hard,
            soft=fields.mapping("evictionSoft", scalars.scalar_text),
            grace_periods=fields.mapping("evictionSoftGracePeriod", scalars.scalar_text),
            minimum_reclaim=fields.mapping("evictionMinimumReclaim", scalars.scalar_text),
        )
    except ParseError as error:
        fields.report("", error)
        return ()


def dropped_defaults(fields: Fields) -> list[Reason]:
    """Say so if setting some hard thresholds has switched the others off."""
    named = fields.raw("evictionHard")
    if not isinstance(named, dict) or _keeps_defaults(fields):
        return []
    dropped = [signal for signal in DEFAULT_HARD if signal not in named]
    sentence = (
        "evictionHard replaces all default thresholds, so there is none for {signals}; "
        "mergeDefaultEvictionSettings: true keeps them"
    )
    return [Reason("defaults-dropped", sentence, signals=dropped)] if dropped else []


def _keeps_defaults(fields: Fields) -> bool:
    merge = fields.get("mergeDefaultEvictionSettings", scalars.boolean, False)
    return merge or fields.raw("evictionHard") is None
