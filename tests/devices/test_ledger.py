import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodekit import Hint, NodekitError
from nodekit.devices import Device, Ledger
from nodekit.testing import FakeClock, pod
from tests.builders import refusal
from tests.devices.gpus import GPU, NIC, ids, ledger_of, on_nodes, using, wanting

ALWAYS = {"restartPolicy": "Always"}


def test_capacity_counts_every_device_and_allocatable_the_healthy_ones():
    ledger = ledger_of(0, 0, 1)
    ledger.set_health(GPU, "a", healthy=False)
    assert ids(ledger.admit(wanting("one", 1))) == {"app": "b"}
    assert (ledger.capacity, ledger.allocatable) == ({GPU: 3}, {GPU: 2})
    status = json.loads(json.dumps(ledger.resources[GPU].to_dict()))
    assert (status["free"], status["unhealthy"]) == (1, ["a"])
    assert ledger.set_health(GPU, "a", healthy=True).free == 2


@pytest.mark.parametrize(
    ("nodes", "count", "hint", "chosen", "code"),
    [
        pytest.param([0, 1, 1], 1, "1", "b", "allocated", id="from the hint"),
        pytest.param([0, 0, 1], 2, "1", "ca", "misaligned", id="then from other nodes"),
        pytest.param([None, 0], 1, "1", "b", "misaligned", id="devices without a node last"),
        pytest.param([0, 1, 1], 2, None, "bc", "allocated", id="on one node if it can be"),
        pytest.param([0, 0, 1], 1, None, "c", "allocated", id="from the tightest node"),
        pytest.param([0, 1, 1, 2], 3, None, "bca", "allocated", id="over the fewest nodes"),
        pytest.param([None, -1], 2, "1", "ab", "allocated", id="in order, without nodes"),
    ],
)
def test_which_devices_are_taken(nodes, count, hint, chosen, code):
    allocation = ledger_of(*nodes).admit(wanting("one", count), hint=Hint(hint))
    assert (ids(allocation)["app"], allocation.grants["app"][GPU].reason.code) == (chosen, code)


def test_a_pod_gets_everything_or_nothing():
    ledger = ledger_of(0, 0, 0)
    ledger.register(NIC, ["eth"])
    before = ledger.to_dict()
    allocation = ledger.admit(pod(containers=[using("one", 2), using("two", 2)]))
    assert allocation.rejection.message == (
        f"Allocate failed due to requested number of devices unavailable for {GPU}. "
        "Requested: 2, Available: 1, which is unexpected"
    )
    assert str(allocation).endswith(f"container two wants 2 of {GPU}, with 1 free")
    assert not ledger.admit(pod(limits=f"{GPU}=1 {NIC}=2"))
    assert (allocation.grants, ledger.to_dict()) == ({}, before)


@pytest.mark.parametrize(
    ("init", "expected"),
    [
        pytest.param([using("i", 2)], {"i": "ab", "x": "a", "y": "bc"}, id="an init's are reused"),
        pytest.param(
            [using("s", 1) | ALWAYS], {"s": "a", "x": "b", "y": "cd"}, id="not a sidecar's"
        ),
        pytest.param(
            [using("i", 2), using("s", 1) | ALWAYS, using("j", 1)],
            {"i": "ab", "s": "a", "j": "b", "x": "b", "y": "cd"},
            id="a sidecar keeps what it reuses",
        ),
    ],
)
def test_reuse(init, expected):
    ledger = ledger_of(0, 0, 0, 0)
    web = pod(initContainers=init, containers=[using("x", 1), using("y", 2)])
    assert ids(ledger.admit(web)) == ids(ledger.admit(web)) == expected


def test_what_an_init_container_leaves_stays_with_the_pod_until_it_is_removed():
    ledger, web = ledger_of(0, 0), pod(initContainers=[using("i", 2)], containers=[using("x", 1)])
    assert ledger.admit(web)
    assert not ledger.admit(wanting("next", 1))
    assert (ledger.remove(web), ledger.remove("uid-web")) == ({GPU: ("a", "b")}, {})
    assert ledger.admit(wanting("next", 2))


def test_an_untracked_resource_is_skipped_and_not_refused():
    allocation = ledger_of(0).admit(pod(limits=f"{GPU}=1 {NIC}=9 cpu=1 hugepages-2Mi=2Mi"))
    assert (ids(allocation), allocation.skipped) == ({"app": "a"}, (NIC,))
    assert json.loads(json.dumps(allocation.to_dict()))["skipped"] == [NIC]
    assert str(allocation).endswith(f"{NIC} is not tracked here, and is skipped")


def test_a_preview_or_a_request_of_zero_holds_nothing():
    ledger = ledger_of(0)
    assert ids(ledger.preview(wanting("one", 1))) == {"app": "a"}
    assert ledger.admit(wanting("none", 0))
    assert ledger.assignments == {}


def test_a_holder_keeps_a_device_that_goes_away_and_nobody_else_gets_it_back():
    ledger, one = ledger_of(0), wanting("one", 1)
    ledger.admit(one)
    ledger.register(GPU, [])
    assert ledger.admit(one).grants["app"][GPU].reason.code == "kept-unhealthy"
    ledger.unregister(GPU)
    assert (ledger.admit(one).skipped, ledger.capacity) == ((GPU,), {})
    assert ledger.register(GPU, on_nodes(0)).free == 0


def test_a_changed_request_is_rejected():
    ledger = ledger_of(0, 0)
    ledger.admit(wanting("one", 1))
    assert ledger.admit(wanting("one", 2)).rejection.reason.code == "changed-request"
    assert ledger.assignments == {}


def test_a_provider_that_fails_to_start_is_reported_with_its_cause(caplog):
    def provider():
        yield "a"
        raise RuntimeError("no\ndriver") from FileNotFoundError("libgpu.so")

    ledger = Ledger()
    status = ledger.discover(GPU, provider)
    cause = r"RuntimeError: no\ndriver, caused by FileNotFoundError: libgpu.so"
    assert (status.reason.code, status.reason.facts["cause"]) == ("provider-failed", cause)
    assert (type(status.error), status.capacity) == (RuntimeError, 0)
    assert cause in caplog.text
    rejection = ledger.admit(wanting("one", 1)).rejection
    assert (rejection.reason.code, cause in str(rejection)) == ("no-healthy-devices", True)
    assert ledger.discover(GPU, lambda: ["a"]).reason.code == "registered"


def test_a_stopped_provider_s_capacity_lasts_one_grace_period_however_often_it_fails():
    ledger = ledger_of(0, 0, clock=(clock := FakeClock()))
    for clock.now in (0, 299):
        ledger.fail(GPU, "connection lost")
        assert (ledger.capacity, ledger.allocatable) == ({GPU: 2}, {GPU: 0})
    with pytest.raises(NodekitError, match="register it again first"):
        ledger.set_health(GPU, "a", healthy=True)
    clock.now = 300
    assert ledger.capacity == {GPU: 0}


@pytest.mark.parametrize(
    ("call", "code"),
    [
        (lambda ledger: ledger.register("gpu", []), "bad-resource-name"),
        (lambda ledger: ledger.register("kubernetes.io/gpu", []), "bad-resource-name"),
        (lambda ledger: ledger.register(GPU, "abc"), "invalid"),
        (lambda ledger: ledger.register(GPU, 4), "invalid"),
        (lambda ledger: ledger.register(GPU, ["a\x1b"]), "invalid"),
        (lambda ledger: ledger.register(GPU, ["a", "a"]), "duplicate"),
        (lambda ledger: ledger.discover(GPU, ["a"]), "invalid"),
        (lambda ledger: ledger.set_health(NIC, "a", healthy=False), "unknown-resource"),
        (lambda ledger: ledger.set_health(GPU, "z", healthy=False), "unknown-device"),
        (lambda ledger: ledger.admit(wanting("one", "500m")), "fractional-request"),
        (lambda ledger: ledger.admit(wanting("one", 1), hint="0"), "invalid"),
        (lambda ledger: ledger.remove("default/one"), "invalid"),
        (lambda ledger: Device("a", numa_node=-2), "invalid"),
        (lambda ledger: Ledger(grace_period=-1), "out-of-range"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(call, code):
    ledger = ledger_of(0)
    assert refusal(call, ledger).code == code
    assert ledger.to_dict() == ledger_of(0).to_dict()


@pytest.mark.parametrize(("gpus", "lines"), [(1, 3), (2, 1)], ids=["admitted", "rejected"])
def test_a_pod_s_names_stay_text(gpus, lines):
    odd = "x\x1b[2J\n"
    app = {"name": odd, "resources": {"limits": {GPU: gpus, f"a/{odd}": 1}}}
    text = str(ledger_of(0).admit({"metadata": {"name": odd}, "spec": {"containers": [app]}}))
    assert [line.isprintable() for line in text.split("\n")] == [True] * lines


def test_two_nameless_pods_do_not_share_devices():
    ledger, nameless = ledger_of(0, 0), {"spec": {"containers": [using("app", 1)]}}
    assert ledger.admit(nameless)
    assert refusal(ledger.admit, nameless).code == "duplicate"


def test_threads_never_get_the_same_device():
    ledger = ledger_of(*[0, 1] * 10)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(ledger.admit, [wanting(f"p{n}", 2) for n in range(40)]))
    assert sorted("".join(ids(each)["app"] for each in results if each)) == [
        *"abcdefghijklmnopqrst"
    ]


SHAPES = st.lists(st.tuples(st.sampled_from(["init", "sidecar", "app"]), st.integers(0, 3)))


@given(st.lists(st.tuples(st.integers(0, 2), SHAPES), max_size=8))
def test_containers_that_run_together_never_share_and_every_state_restores(steps):
    ledger, lasting = ledger_of(0, 0, 0, 1, 1, 1, None), {}
    for number, shape in steps:
        named = [(kind, using(f"c{index}", n)) for index, (kind, n) in enumerate(shape[:4])]
        init = [
            each | (ALWAYS if kind == "sidecar" else {}) for kind, each in named if kind != "app"
        ]
        apps = [each for kind, each in named if kind == "app"] or [using("idle", 0)]
        ledger.remove(f"uid-p{number}")
        given_out = ids(ledger.admit(pod(f"p{number}", initContainers=init, containers=apps)))
        lasting[number] = [
            given_out.get(each["name"], "") for kind, each in named if kind != "init"
        ]
        in_use = "".join(text for texts in lasting.values() for text in texts)
        assert len(in_use) == len(set(in_use))
        assert Ledger(state=ledger.to_dict()).to_dict() == ledger.to_dict()
