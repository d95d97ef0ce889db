import json
import pickle

import pytest

from nodekit import CPUSet, Quantity, Reason
from tests.builders import Gi, Ki, Mi


@pytest.mark.parametrize(
    ("template", "fact", "sentence"),
    [
        ("{fact:bytes}", 0, "0"),
        ("{fact:bytes}", 1023, "1023"),
        ("{fact:bytes}", Ki, "1Ki"),
        ("{fact:bytes}", 1536 * Mi, "1.5Gi"),
        ("{fact:bytes}", -3 * Mi, "-3Mi"),
        ("{fact:bytes}", 2**70, "1024Ei"),
        ("{fact:bytes}", [Ki, Gi], "1Ki, 1Gi"),
        ("on {fact}", CPUSet("0,1,2"), "on 0-2"),
        ("pod {fact}", "{fact.__class__}", "pod {fact.__class__}"),
    ],
)
def test_sentences(template, fact, sentence):
    assert str(Reason("code", template, fact=fact)) == sentence


def test_the_sentence_is_built_only_when_read():
    reads = []

    class Fact:
        def __format__(self, spec):
            reads.append(spec)
            return "read"

    reason = Reason("code", "{fact}", fact=Fact())
    assert (reason.code, reads) == ("code", [])
    assert (str(reason), reads) == ("read", [""])


def test_to_dict_is_ready_for_json():
    reason = Reason("big", "{size} on {nodes}", size=Quantity("1Gi"), nodes=(0, 1), code=None)
    assert json.loads(json.dumps(reason.to_dict())) == {
        "code": "big",
        "message": "1Gi on 0, 1",
        "facts": {"size": "1Gi", "nodes": [0, 1], "code": None},
    }


def test_code_and_facts_make_the_value_and_wording_does_not():
    reason = Reason("a", "one {n}", n=[1])
    assert len({reason, Reason("a", "another {n}", n=[1])}) == 1
    assert reason not in (Reason("b", "one {n}", n=[1]), Reason("a", "one {n}", n=[2]))
    assert str(pickle.loads(pickle.dumps(reason))) == "one 1"
