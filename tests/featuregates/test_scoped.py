import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from nodekit import ParseError
from nodekit.featuregates import FeatureGates, override_gates


@pytest.fixture
def gates():
    return FeatureGates.kubernetes()


def test_only_the_given_set_changes_and_only_inside_the_block(gates):
    others = [copy.copy(gates), gates.with_overrides(""), FeatureGates.kubernetes()]
    with override_gates(gates, "MemoryQoS=true") as same:
        assert same is gates
        assert str(gates.explain("MemoryQoS")) == "MemoryQoS is on: set by name in override_gates"
        assert [other.changed for other in others] == [{}, {}, {}]
    assert gates.overrides == gates.changed == {}


def test_an_exception_restores_the_set(gates):
    with pytest.raises(ZeroDivisionError), override_gates(gates, "MemoryQoS=true"):
        raise ZeroDivisionError
    assert gates.changed == {}


def test_blocks_nest(gates):
    with override_gates(gates, "MemoryQoS=true"):
        with override_gates(gates, "QOSReserved=true"):
            assert gates.changed.keys() == {"MemoryQoS", "QOSReserved"}
        assert gates.changed.keys() == {"MemoryQoS"}


def test_blocks_that_end_out_of_order_still_restore_the_set(gates):
    blocks = [override_gates(gates, "MemoryQoS=true"), override_gates(gates, "QOSReserved=true")]
    for block in blocks:
        block.__enter__()
    for block in blocks:
        block.__exit__(None, None, None)
    assert gates.changed == {}


def test_other_threads_see_the_change(gates):
    with ThreadPoolExecutor(1) as pool, override_gates(gates, "MemoryQoS=true"):
        assert pool.submit(gates.get, "MemoryQoS").result() is True


def test_the_set_stays_usable_as_a_key(gates):
    owners = {gates: "me"}
    with override_gates(gates, "MemoryQoS=true"):
        assert owners[gates] == "me"


def test_sets_made_inside_the_block_keep_its_values(gates):
    with override_gates(gates, "MemoryQoS=true"):
        made = [copy.copy(gates), pickle.loads(pickle.dumps(gates)), gates.with_overrides("")]
    assert [each["MemoryQoS"] for each in made] == [True, True, True]


@pytest.mark.parametrize("allow_unknown", [False, True])
@pytest.mark.parametrize(
    ("overrides", "code"),
    [("Nope=1", "unknown"), ("SidecarContainers=0", "locked"), ("GangScheduling=1", "dependency")],
)
def test_a_refused_override_changes_nothing(allow_unknown, overrides, code):
    gates = FeatureGates.kubernetes("1.35", allow_unknown=allow_unknown)
    with pytest.raises(ParseError) as caught:
        override_gates(gates, f"MemoryQoS=1,{overrides}").__enter__()
    assert (caught.value.code, gates.changed) == (code, {})
