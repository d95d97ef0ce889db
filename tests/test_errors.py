import copy
import pickle

import pytest

from nodekit import HostError, MissingExtraError, NodekitError, ParseError, ValidationError
from tests.builders import places

FIRST = ParseError("too big", code="size", where=["spec.a"])
SECOND = ParseError("unknown", code="name", where=["spec.b"])


@pytest.mark.parametrize(
    ("error", "builtin"),
    [
        (ParseError, ValueError),
        (ValidationError, ValueError),
        (MissingExtraError, ImportError),
        (HostError, Exception),
    ],
)
def test_what_catches_each_error(error, builtin):
    assert issubclass(error, NodekitError)
    assert issubclass(error, builtin)


def test_places_come_first_outermost_leading():
    placed = FIRST.within("pods.yaml", "document 2")
    assert (str(placed), placed.code) == ("pods.yaml: document 2: spec.a: too big", "size")
    assert str(FIRST) == "spec.a: too big"


def test_several_problems_are_one_flat_list_with_the_code_of_the_first():
    error = ValidationError([ValidationError([FIRST, SECOND]).within("a.yaml"), SECOND])
    assert error.code == "size"
    assert str(error).splitlines() == [
        "3 problems:",
        "  a.yaml: spec.a: too big",
        "  a.yaml: spec.b: unknown",
        "  spec.b: unknown",
    ]


def test_a_long_list_is_cut_in_the_message_only():
    error = ValidationError([FIRST] * 50)
    assert len(error.problems) == 50
    assert str(error).splitlines()[20:] == ["  spec.a: too big", "  and 30 more"]


@pytest.mark.parametrize("clone", [copy.copy, lambda error: pickle.loads(pickle.dumps(error))])
@pytest.mark.parametrize(
    "error",
    [
        NodekitError("plain"),
        FIRST,
        ValidationError([FIRST, SECOND]),
        HostError("gone", code="missing-file", where=["/sys"]),
        MissingExtraError("install it", code="missing-extra"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_errors_cross_process_boundaries_whole(error, clone):
    again = clone(error)
    assert (type(again), str(again)) == (type(error), str(error))
    assert (again.code, again.where) == (error.code, error.where)
    if isinstance(error, ParseError):
        assert places(again) == places(error)
