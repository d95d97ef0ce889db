"""The budget, counting and combining."""

import json
from collections import Counter

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodekit import ParseError
from nodekit.events import Correlator, Notice, Settings, Subject
from tests.builders import places, refusal
from tests.events.notices import WEB, correlator, different, notice, outcomes


def about(**changes):
    return {"subject": attrs.evolve(WEB, **changes)}


def spent():
    deciding = correlator()
    assert "dropped" not in outcomes(deciding, [notice()] * 25)
    return deciding


def test_25_events_go_at_once_and_then_one_every_5_minutes():
    deciding = spent()
    assert [t for t in range(1000) if deciding.decide(notice(), now=t).write] == [300, 600, 900]


def test_a_long_silence_earns_no_more_than_25():
    assert outcomes(spent(), [notice()] * 26, now=1e6) == ["counted"] * 25 + ["dropped"]


@pytest.mark.parametrize(
    ("change", "outcome"),
    [
        pytest.param({"component": "other"}, "sent", id="another source has its own"),
        pytest.param({"type": "Warning"}, "sent", id="another type has its own"),
        pytest.param(about(name="db"), "sent", id="another object has its own"),
        pytest.param(about(namespace="lab"), "sent", id="a namesake elsewhere has its own"),
        pytest.param(about(kind="Service"), "sent", id="another kind has its own"),
        pytest.param(about(uid="new"), "sent", id="a recreated pod has its own"),
        pytest.param(about(namespace="sho", name="pweb"), "sent", id="keys never run together"),
        pytest.param({"reason": "Other"}, "dropped", id="reasons share one"),
        pytest.param(about(field_path="spec.containers{a}"), "dropped", id="containers share one"),
    ],
)
def test_the_budget_is_per_source_object_and_type(change, outcome):
    assert outcomes(spent(), [notice(**change)]) == [outcome]


def test_a_drop_says_when_the_next_may_go():
    decision = spent().decide(notice(), now=100.5)
    assert (decision.reason.code, decision.reason.facts["wait_seconds"]) == ("over-budget", 200)


def test_repeats_are_counted_on_one_event():
    deciding = correlator()
    first, second = (deciding.decide(notice(), now=now) for now in (0, 60))
    assert (first.outcome, first.reason.code, first.write.verb) == ("sent", "new", "create")
    assert (second.outcome, second.reason.code, second.write.verb) == ("counted", "repeat", "patch")
    patch = {"message": "it broke", "count": 2, "lastTimestamp": "1970-01-01T00:01:00Z"}
    assert second.write.patch == patch
    assert second.write.body == first.write.body | patch


def test_each_container_has_its_own_count():
    each = [notice(**about(field_path=f"spec.containers{{{name}}}")) for name in "aba"]
    assert outcomes(correlator(), each) == ["sent", "sent", "counted"]


def test_dropped_repeats_show_in_the_next_count():
    deciding = spent()
    assert outcomes(deciding, [notice()] * 4) == ["dropped"] * 4
    assert deciding.decide(notice(), now=300).write.count == 30


def test_an_event_that_was_only_ever_dropped_is_created_and_not_patched():
    deciding = spent()
    assert outcomes(deciding, [notice("other")]) == ["dropped"]
    write = deciding.decide(notice("other"), now=300).write
    assert (write.verb, write.count) == ("create", 2)


def test_a_write_without_room_costs_no_budget():
    deciding = correlator(burst=1)
    assert deciding.decide(notice(), now=0, has_room=False).reason.code == "queue-full"
    assert deciding.decide(notice(), now=0).write.verb == "create"


def test_the_tenth_similar_event_and_those_after_it_share_one_event():
    deciding = correlator()
    decisions = [deciding.decide(each, now=0) for each in different(12)]
    assert [each.outcome for each in decisions] == ["sent"] * 9 + ["combined"] * 3
    assert len({each.write.name for each in decisions}) == 10
    assert [(d.write.verb, d.write.count, d.write.body["message"]) for d in decisions[9:]] == [
        ("create", 1, "(combined from similar events): fault 9"),
        ("patch", 2, "(combined from similar events): fault 10"),
        ("patch", 3, "(combined from similar events): fault 11"),
    ]


@pytest.mark.parametrize(("gap", "tenth"), [(599, "combined"), (600, "combined"), (601, "sent")])
def test_similar_events_belong_together_until_10_minutes_pass_without_one(gap, tenth):
    deciding = correlator()
    decisions = [deciding.decide(each, now=i * gap) for i, each in enumerate(different(10))]
    assert decisions[-1].outcome == tenth


def test_the_first_nine_messages_keep_their_own_events():
    deciding = correlator()
    outcomes(deciding, different(11))
    assert outcomes(deciding, different(11)) == ["counted"] * 9 + ["combined"] * 2


def test_another_reason_is_not_similar():
    assert outcomes(correlator(), [*different(9), notice(reason="Other")])[-1] == "sent"


def test_a_combined_event_has_no_annotations():
    deciding = correlator(combine_at=2)
    writes = [deciding.decide(notice(m, annotations={"a": m}), now=0).write for m in "xy"]
    assert [each.body["metadata"].get("annotations") for each in writes] == [{"a": "x"}, None]


@pytest.mark.parametrize(("others", "outcome"), [(4095, "dropped"), (4096, "sent")])
def test_at_most_4096_keys_are_remembered(others, outcome):
    deciding = spent()
    outcomes(deciding, (notice(**about(name=f"p{number}")) for number in range(others)))
    assert outcomes(deciding, [notice()]) == [outcome]


def test_the_least_recently_used_key_is_forgotten_first():
    each = [notice(**about(name=name)) for name in "abacab"]
    expected = ["sent", "sent", "counted", "sent", "counted", "sent"]
    assert outcomes(correlator(max_keys=2), each) == expected


def test_time_that_goes_back_neither_costs_budget_nor_reverses_timestamps():
    deciding = correlator(burst=2)
    first, second = (deciding.decide(notice(), now=now).write for now in (5000, 0))
    assert second.last_seen == first.last_seen


@given(st.lists(st.tuples(st.integers(0, 200), st.sampled_from("abcdef")), min_size=20))
def test_any_history_keeps_to_a_token_bucket_and_creates_each_event_once(history):
    deciding, now, tokens, counts = correlator(burst=3, combine_at=3), 0, 900, Counter()
    for gap, message in history:
        now, tokens = now + gap, min(tokens + gap, 900)  # In 300ths of a token.
        decision = deciding.decide(notice(message), now=now)
        assert json.loads(json.dumps(decision.to_dict()))["outcome"] == decision.outcome
        assert (decision.write is not None) == (tokens >= 300)
        if write := decision.write:
            assert write.verb == ("patch" if write.name in counts else "create")
            assert write.count > counts[write.name]
            tokens, counts[write.name] = tokens - 300, write.count
    assert counts.total() <= len(history)


@pytest.mark.parametrize(
    ("call", "where"),
    [
        (lambda: Settings(burst=0), "burst"),
        (lambda: Settings(refill_period=0), "refill_period"),
        (lambda: Settings(combine_at=1), "combine_at"),
        (lambda: Settings(max_keys=0), "max_keys"),
        (lambda: Correlator(component=""), "component"),
        (lambda: Correlator(component="a", settings={}), "settings"),
        (lambda: correlator().decide(notice(), now=float("nan")), "now"),
        (lambda: correlator().decide(notice(), now=1e30), "now"),
        (lambda: correlator().decide(notice(), now=0, wall_time="noon"), "wall_time"),
        (lambda: correlator().decide("it broke", now=0), ""),
        (lambda: Subject(kind="Pod", name="a", namespace="../b"), "namespace"),
        (lambda: notice(annotations=["a"]), "annotations"),
        (lambda: notice(annotations={"two words": ""}), "annotations"),
        (lambda: notice(annotations={"a": "x" * (256 << 10)}), "annotations"),
    ],
)
def test_bad_input_is_refused_by_name(call, where):
    assert places(refusal(call)) == [where]


def test_all_of_a_notice_s_problems_are_reported():
    error = refusal(Notice, subject="web", reason="", message=b"", type="Error")
    assert places(error) == ["subject", "reason", "message", "type"]


def test_a_time_that_cannot_be_written_is_refused_and_spoils_no_later_write():
    correlator = Correlator(component="agent")
    same = Notice(subject=Subject.node("n"), reason="Rebooted", message="m")
    with pytest.raises(ParseError, match="wall_time: expected"):
        correlator.decide(same, now=0, wall_time="9999-12-31T23:59:59-05:00")
    assert correlator.decide(same, now=0).write.body["lastTimestamp"] == "1970-01-01T00:00:00Z"
