"""What a pod's spec says about restarting its containers."""

from __future__ import annotations

import attrs

from nodekit._support import scalars
from nodekit._support.choice import Choice
from nodekit._support.fields import Fields


class RestartPolicy(Choice):
    ALWAYS = "Always"
    ON_FAILURE = "OnFailure"
    NEVER = "Never"


class _Operator(Choice):
    IN = "In"
    NOT_IN = "NotIn"


@attrs.frozen
class RestartRule:
    """One entry of `restartPolicyRules`."""

    exit_codes: frozenset[int]
    negated: bool = False

    def matches(self, exit_code: int) -> bool:
        return (exit_code in self.exit_codes) != self.negated


def read_restart_rule(rule: Fields) -> RestartRule:
    codes = rule.child("exitCodes")
    return RestartRule(
        frozenset(codes.sequence("values", scalars.integer) or ()),
        negated=codes.get("operator", _Operator) is _Operator.NOT_IN,
    )
