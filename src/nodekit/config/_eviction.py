"""The eviction fields of a KubeletConfiguration."""

from __future__ import annotations

from nodekit._errors import ParseError, expected
from nodekit._reason import Reason
from nodekit._support import scalars
from nodekit._support.fields import Fields
from nodekit._thresholds import DEFAULT_HARD, Threshold, parse_thresholds, with_allocatable
from nodekit.eviction._settings import Settings
from nodekit.featuregates import FeatureGates
from nodekit.qos._settings import Settings as QoSSettings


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


def read_eviction_settings(fields: Fields, gates: FeatureGates, qos: QoSSettings) -> Settings:
    period = fields.get("evictionPressureTransitionPeriod", scalars.duration)
    return Settings(
        thresholds=with_allocatable(qos.thresholds) if qos.enforce_allocatable else qos.thresholds,
        transition_period=period or "5m",  # The kubelet takes 0s for absent.
        max_pod_grace_seconds=fields.get("evictionMaxPodGracePeriod", scalars.integer, 0),
        override_pod_grace=gates.get("AllowOverwriteTerminationGracePeriodSeconds", False),
        local_storage_isolation=qos.local_storage_isolation,
    )


def parse_threshold_flag(text: str) -> dict[str, str]:
    """Split the text of `--eviction-hard` or `--eviction-soft` into a map for `parse_thresholds`.

    >>> parse_threshold_flag("memory.available<500Mi, nodefs.available < 10%")
    {'memory.available': '500Mi', 'nodefs.available': '10%'}
    """
    pairs = {}
    for piece in filter(None, text.split(",")):
        signal, separator, value = piece.partition("<")
        if not separator:
            raise expected("a pair such as 'memory.available<500Mi'", piece, code="malformed-pair")
        pairs[signal.strip()] = value.strip()
    return pairs
