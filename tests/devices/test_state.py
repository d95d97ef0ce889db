import copy
import json

import pytest

from nodekit.devices import Ledger
from nodekit.testing import FakeClock
from tests.builders import refusal
from tests.devices.gpus import GPU, NIC, ids, ledger_of, on_nodes, wanting

# Users have this on disk. Never edit it: a new format gets a new sample.
FORMAT_1 = json.loads("""{
  "version": 1,
  "resources": [
    {"name": "example.com/gpu", "failure": null, "devices": [
      {"id": "a", "numa_node": 0, "healthy": true},
      {"id": "b", "numa_node": 1, "healthy": true},
      {"id": "c", "numa_node": null, "healthy": false}]},
    {"name": "example.com/nic", "failure": "no driver", "devices": []}],
  "allocations": [
    {"pod": "uid-one", "container": "app", "resource": "example.com/gpu", "ids": ["a"]}]
}""")


def test_format_1_is_what_is_saved():
    ledger = ledger_of(0, 1, None)
    ledger.set_health(GPU, "c", healthy=False)
    ledger.fail(NIC, "no driver")
    ledger.admit(wanting("one", 1))
    assert ledger.to_dict() == FORMAT_1


def test_capacity_and_holders_outlast_a_restart():
    ledger = Ledger(state=FORMAT_1)
    assert (ledger.capacity, ledger.allocatable) == ({GPU: 3, NIC: 0}, {GPU: 2, NIC: 0})
    assert [each.reason.code for each in ledger.resources.values()] == [
        "restored",
        "provider-failed",
    ]
    assert ids(ledger.admit(wanting("two", 1))) == {"app": "b"}
    assert ids(ledger.admit(wanting("one", 1))) == {"app": "a"}


def test_a_provider_that_does_not_return_loses_its_capacity_after_the_grace_period():
    ledger = Ledger(state=FORMAT_1, grace_period="1m", clock=(clock := FakeClock(1000)))
    clock.sleep(59)
    assert ledger.capacity[GPU] == 3
    clock.sleep(1)
    assert (ledger.capacity[GPU], ledger.resources[GPU].reason.code) == (0, "provider-missing")
    assert not ledger.admit(wanting("two", 1))
    ledger.register(GPU, on_nodes(0, 1))
    clock.sleep(3600)
    assert (ledger.capacity[GPU], ledger.resources[GPU].free) == (2, 1)


def test_a_newer_format_is_a_clear_error():
    error = refusal(Ledger, state={"version": 2, "anything": "else"})
    assert (error.code, "format 2" in str(error)) == ("newer-state", True)


@pytest.mark.parametrize(
    "state", [{}, [], "{}", {"version": "1"}, {"version": True}, {"version": 0}]
)
def test_what_is_not_a_saved_ledger_is_refused(state):
    assert refusal(Ledger, state=state).code == "corrupt-state"


GPUS, HELD = FORMAT_1["resources"][0], FORMAT_1["allocations"][0]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"allocations": None}, "allocations: missing"),
        ({"resources": {}}, "resources: expected a list"),
        ({"resources": [GPUS, GPUS]}, "each resource once"),
        ({"resources": [GPUS | {"devices": GPUS["devices"] * 2}]}, "each device id once"),
        ({"resources": [GPUS | {"devices": [{"id": "a"}]}]}, "devices[0].healthy: missing"),
        ({"allocations": [HELD, HELD | {"pod": "x"}]}, "'a' is also held by pod 'uid-one'"),
        ({"allocations": [HELD, HELD]}, "once for a container"),
        ({"allocations": [HELD | {"ids": []}]}, "one or more different ids"),
    ],
)
def test_a_corrupt_state_names_the_fault(damage, message):
    error = refusal(Ledger, state=FORMAT_1 | damage)
    assert error.code == "corrupt-state"
    assert message in str(error)


def slots(value, path=()):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield (*path, key)
        yield from slots(value[key], (*path, key))


@pytest.mark.parametrize("junk", [1.5, [[]], {"x": 1}])
def test_junk_anywhere_is_reported_as_corruption(junk):
    for *parents, last in slots(FORMAT_1):
        inner = state = copy.deepcopy(FORMAT_1)
        for key in parents:
            inner = inner[key]
        inner[last] = junk
        assert refusal(Ledger, state=state).code == "corrupt-state"
