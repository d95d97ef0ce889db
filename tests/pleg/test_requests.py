"""Looking at a pod on request, and the events that have no container."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone
from queue import SimpleQueue

import pytest

from nodekit.cli._watch import line_for
from nodekit.pleg import Relister, Settings
from nodekit.testing import FakeRuntime
from tests.builders import refusal
from tests.pleg.scenes import asked, fail_only, holding, listed
from tests.wakeups import NEVER, PATIENCE, FakeWakeup

WEB, DB = listed("web", app="running"), listed("db", app="running")
DEAD_WEB, DEAD_DB = listed("web", app="exited"), listed("db", app="exited")
SYNCING = Settings(sync_events=True)


class ListsOne(FakeRuntime):
    """`listings` has the UID that each was of, or "all"."""

    def __init__(self):
        super().__init__()
        self.listings = []

    def list_pods(self):
        self.listings.append("all")
        return super().list_pods()

    def list_pod(self, uid):
        self.listings.append(uid)
        return next((pod for pod in super().list_pods() if pod.uid == uid), None)


@pytest.fixture
def runtime():
    fake = holding(WEB, DB, kind=ListsOne)
    yield fake
    fake.recover()


def settled(runtime, **options):
    """A relister that has seen the runtime's pods, and has nothing left to tell."""
    relister = Relister(runtime, clock=runtime.clock, **options)
    for _ in range(3):
        relister.step(), relister.take()
    runtime.calls.clear()
    runtime.listings = []
    return relister


def told(events):
    return [f"{event.type.removeprefix('Container')} {event.pod.uid}" for event in events]


def has_ip(pod):
    return pod.ips


def hang(runtime, relister, uid):
    runtime.hang(on=uid)
    relister.step(wait=0)
    assert runtime.wait_until_hung()


@pytest.mark.parametrize(
    ("settings", "web", "events"),
    [
        pytest.param(Settings(), WEB, [], id="silent by default"),
        pytest.param(SYNCING, WEB, ["PodSync web"], id="no difference is a PodSync"),
        pytest.param(SYNCING, DEAD_WEB, ["Died web"], id="a difference speaks for itself"),
        pytest.param(SYNCING, listed("web", app="unknown"), [], id="even one with no event"),
    ],
)
def test_a_requested_inspection_happens_once(runtime, settings, web, events):
    relister = settled(runtime, settings=settings)
    runtime.set_pods(web, DB)
    relister.request_inspection("web")
    assert [told(relister.step().events) for _ in range(2)] == [events, []]
    assert asked(runtime) == ["web"]


def test_a_retry_whose_change_was_undone_is_a_sync(runtime):
    relister = settled(runtime, settings=SYNCING)
    runtime.set_pods(DEAD_WEB, DB)
    fail_only(runtime, "web")
    assert relister.step().events == ()
    runtime.set_pods(WEB, DB)
    runtime.recover()
    assert told(relister.step().events) == ["PodSync web"]


def test_an_event_with_no_container_prints_and_is_json(runtime):
    relister, noon = (
        settled(runtime, settings=SYNCING),
        datetime(2026, 1, 1, 12, tzinfo=timezone.utc),
    )
    relister.request_inspection("web")
    [event] = relister.step().events
    assert line_for(event, noon, as_json=False) == "12:00:00 PodSync default/web"
    line = json.loads(line_for(event, noon, as_json=True))
    assert (line["type"], line["container"], line["id"]) == ("PodSync", None, None)


def test_a_watched_pod_is_inspected_until_the_condition_holds(runtime):
    relister = settled(runtime)
    relister.inspect_until("web", has_ip)
    assert [relister.step().events for _ in range(2)] == [(), ()]
    runtime.set_ips("web", "10.0.0.2")
    fail_only(runtime, "web")
    assert relister.step().events == ()
    runtime.recover()
    assert [told(relister.step().events) for _ in range(2)] == [["ConditionMet web"], []]
    assert asked(runtime) == ["web"] * 4


def test_conditions_met_together_give_one_event_after_the_containers(runtime):
    relister = settled(runtime)
    runtime.set_pods(DEAD_WEB, DB)
    relister.inspect_until("web", bool, key="cpu")
    relister.inspect_until("web", bool, key="memory")
    assert told(relister.step().events) == ["Died web", "ConditionMet web"]
    assert relister.step().inspected == ()


@pytest.mark.parametrize(("key", "events"), [("cpu", []), ("memory", ["ConditionMet web"])])
def test_a_condition_replaces_only_that_of_the_same_key(runtime, key, events):
    relister = settled(runtime)
    relister.inspect_until("web", bool, key="cpu")
    relister.inspect_until("web", has_ip, key=key)
    assert told(relister.step().events) == events
    assert relister.step().inspected == ("web",)


def test_a_condition_that_raises_is_logged_and_dropped_and_costs_no_events(runtime, caplog):
    relister = settled(runtime)
    runtime.set_pods(DEAD_WEB, DEAD_DB)
    relister.inspect_until("web", lambda pod: 1 / 0)
    assert told(relister.step().events) == ["Died web", "Died db"]
    assert relister.step().inspected == ()
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]


def test_a_condition_ends_with_its_pod(runtime):
    relister = settled(runtime)
    runtime.set_pods(DB)
    relister.inspect_until("web", bool)
    assert told(relister.step().events) == ["Died web", "Removed web"]
    runtime.set_pods(WEB, DB)
    assert told(relister.step().events) == ["Started web"]


def test_a_condition_on_a_pod_too_new_for_the_listing_is_kept(runtime):
    def list_as_a_pod_appears():
        del runtime.list_pods
        runtime.set_pods(WEB, DB, listed("new", app="running"))
        relister.inspect_until("new", bool)
        return [WEB, DB]

    relister, runtime.list_pods = settled(runtime), list_as_a_pod_appears
    relister.inspect_until("web", has_ip)
    relister.step()
    assert told(relister.step().events) == ["Started new", "ConditionMet new"]


def test_a_call_that_was_under_way_does_not_answer_a_request(runtime):
    relister = settled(runtime, settings=SYNCING)
    runtime.set_pods(DEAD_WEB, DB)
    hang(runtime, relister, "web")
    relister.request_inspection("web")
    runtime.recover()
    with relister.events(interval="1ms") as loop:
        events = iter(loop)
        assert told([next(events), next(events)]) == ["Died web", "PodSync web"]
        events.close()


@pytest.mark.parametrize(
    ("later", "events"),
    [
        pytest.param([WEB, DB], ["ConditionMet db"], id="though it no longer holds"),
        pytest.param([WEB], ["Died db", "Removed db", "ConditionMet db"], id="though it has gone"),
    ],
)
def test_holding_loses_no_met_condition(runtime, later, events):
    relister = settled(runtime, queue_capacity=1, when_full="hold")
    runtime.set_ips("web", "10.0.0.2")
    runtime.set_ips("db", "10.0.0.3")
    for uid in ("web", "db"):
        relister.inspect_until(uid, has_ip)
    assert relister.step().held == ("db",)
    runtime.set_pods(*later)
    relister.request_inspection("db")
    assert relister.step().held == ("db",)
    assert told(relister.take()) == ["ConditionMet web"]
    assert [told(relister.step().events) for _ in range(2)] == [events, []]


def test_holding_loses_no_sync(runtime):
    relister = settled(runtime, settings=SYNCING, queue_capacity=1, when_full="hold")
    relister.request_inspection("web"), relister.request_inspection("db")
    relister.step()
    assert told(relister.take()) == ["PodSync web"]
    assert told(relister.step().events) == ["PodSync db"]


def test_every_threads_condition_is_met_once(runtime):
    runtime.set_pods(*[listed(f"pod{number}", app="running") for number in range(100)])
    relister, uids = settled(runtime), [pod.uid for pod in runtime.pods]

    def watch(uid):
        relister.inspect_until(uid, bool)
        relister.step(only=uid if uid.endswith("0") else None)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(watch, uids))
    assert sorted(told(relister.take())) == sorted(f"ConditionMet {uid}" for uid in uids)


@pytest.mark.parametrize(
    ("pods", "events"),
    [
        pytest.param([WEB, DEAD_DB], [], id="unchanged"),
        pytest.param([DEAD_WEB, DEAD_DB], ["Died web"], id="changed"),
        pytest.param([DEAD_DB], ["Died web", "Removed web"], id="gone"),
    ],
)
def test_relisting_one_pod_leaves_the_others_to_the_next_full_relist(runtime, pods, events):
    relister = settled(runtime)
    runtime.set_pods(*pods)
    relister.inspect_until("db", bool)
    assert told(relister.step(only="web").events) == events
    assert told(relister.step().events) == ["Died db", "ConditionMet db"]
    assert runtime.listings == ["web", "all"]


def test_a_change_that_only_a_pods_own_relist_saw_is_undone_by_the_next_full_one(runtime):
    relister = settled(runtime)
    runtime.set_pods(listed("web", app="running", job="exited"), DB)
    relister.step(only="web")
    runtime.set_pods(WEB, DB)
    assert told(relister.step().events) == ["Removed web"]


def test_relisting_one_pod_vouches_for_it_alone_and_not_for_health(runtime):
    relister = settled(runtime)
    runtime.clock.sleep(181)
    relister.step(only="web")
    assert relister.cache.wait_for_newer("web", 181, timeout=0).asked_at == 0
    assert relister.cache.wait_for_newer("db", 181, timeout=0) is None
    assert not relister.health()


def test_another_pod_for_an_answer_is_a_failed_listing(runtime):
    runtime.list_pod = lambda uid: DEAD_DB
    relist = settled(runtime).step(only="web")
    assert (relist.events, "expected the ListedPod 'web'" in relist.error) == ((), True)


@pytest.mark.parametrize(
    "kind", [pytest.param(ListsOne, id="one pod"), pytest.param(FakeRuntime, id="all, if it must")]
)
def test_a_request_wakes_a_loop_to_list(kind):
    runtime = holding(WEB, DB, kind=kind)
    relister, relists = settled(runtime), SimpleQueue()
    with relister.relists(interval=NEVER).start(relists.put):
        relists.get(timeout=PATIENCE)
        runtime.set_pods(DEAD_WEB, DB)
        relister.request_relist("web")
        assert told(relister.take(timeout=PATIENCE)) == ["Died web"]


def test_a_runtime_that_cannot_list_one_pod_lists_them_all():
    runtime = holding(WEB, DB)
    relister = settled(runtime)
    runtime.set_pods(DEAD_WEB, DEAD_DB)
    assert told(relister.step(only="web").events) == ["Died web", "Died db"]


def test_requests_are_served_in_order_until_a_full_relist_is_due_which_serves_the_rest(runtime):
    relister = settled(runtime)
    runtime.delay("list_pods", by=6)
    relists = iter(relister.relists(interval=10))
    next(relists)
    for uid in ("a", "a", "b", "c", "d"):
        relister.request_relist(uid)
    next(relists), next(relists), next(relists)
    relister.request_relist("e")
    next(relists)
    relists.close()
    assert runtime.listings == ["all", "a", "b", "all", "e"]


def test_the_runtimes_wakeup_goes_before_a_request(runtime):
    wakeup, relister = FakeWakeup(), settled(runtime)
    runtime.wakeups = lambda: [wakeup]
    relists = iter(relister.relists(interval=NEVER))
    next(relists)
    relister.request_relist("web"), wakeup.ring()
    next(relists)
    relists.close()
    assert (runtime.listings, wakeup.closed) == (["all", "all"], True)


@pytest.mark.parametrize(("web", "then"), [(WEB, "db"), (DEAD_WEB, "all")])
def test_a_watched_pods_slow_inspection_brings_on_a_relist_only_if_it_changed(runtime, web, then):
    relister = settled(runtime)
    runtime.set_pods(web, DB)
    runtime.hang(on="web")
    relister.inspect_until("web", has_ip)
    relists = iter(relister.relists(interval=NEVER))
    next(relists)
    assert runtime.wait_until_hung()
    runtime.recover()
    while relister.health().calls:
        threading.Event().wait(0.001)
    relister.request_relist("db")
    next(relists)
    relists.close()
    assert runtime.listings == ["all", then]


def test_up_to_200_pods_wait_for_a_relist(runtime):
    relister = settled(runtime)
    assert all(relister.request_relist(f"pod{number}") for number in range(200))
    assert (relister.request_relist("web"), relister.request_relist("pod0")) == (False, True)
    relister.step()
    assert relister.request_relist("web")


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda relister: relister.request_relist(WEB), "a pod's UID"),
        (lambda relister: relister.request_inspection(None), "a pod's UID"),
        (lambda relister: relister.step(only=WEB), "a pod's UID"),
        (lambda relister: relister.inspect_until("web", True), "condition"),
        (lambda relister: relister.inspect_until("web", asyncio.sleep), "condition"),
        (lambda relister: relister.inspect_until("web", bool, key=None), "key"),
        (lambda relister: Relister(relister.runtime, settings={}), "pleg.Settings"),
    ],
)
def test_a_bad_argument_is_refused_at_once(runtime, call, says):
    assert says in str(refusal(call, settled(runtime)))
