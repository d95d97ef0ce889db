"""What the relister does beyond the kubelet. Its events are checked by the conformance cases."""

import asyncio
import json
import random
import threading

import pytest
from prometheus_client import CollectorRegistry, generate_latest

from nodekit import Duration
from nodekit.pleg import PrometheusCollector, Relister
from nodekit.runtime import InspectedPod, ListedContainer, ListedPod, State
from nodekit.testing import FakeRuntime
from tests.builders import refusal
from tests.pleg.scenes import asked, fail_only, holding, listed
from tests.wakeups import PATIENCE

WEB, DB = listed("web", app="running"), listed("db", app="running")


@pytest.fixture
def runtime():
    fake = holding(WEB, DB)
    yield fake
    fake.recover()


def relister_of(runtime, **options):
    return Relister(runtime, clock=runtime.clock, **options)


def told(events):
    return [f"{e.type.removeprefix('Container')} {e.pod.uid}/{e.container.id}" for e in events]


def hang(runtime, relister, *uids):
    for uid in uids:
        runtime.hang(on=uid)
    relister.step(wait=0)
    assert runtime.wait_until_hung(len(uids))


def steps_until(relister, count):
    """Step, without waiting for any inspection, until this many events have come."""
    events, never = [], threading.Event()
    for _ in range(PATIENCE * 100):
        relister.step(wait=0)
        if len(events := events + relister.take()) >= count:
            break
        never.wait(0.01)
    return told(events)


def test_an_event_names_its_pod_and_container(runtime):
    runtime.set_pods(WEB._replace(sandboxes=(ListedContainer("f" * 64, State.EXITED),)))
    relist = relister_of(runtime).step()
    assert list(map(str, relist.events)) == [
        "ContainerStarted default/web app (app)",
        "ContainerDied default/web sandbox (fffffffffffff)",
    ]
    assert json.loads(json.dumps(relist.to_dict()))["events"][1] == {
        "type": "ContainerDied",
        "uid": "web",
        "namespace": "default",
        "name": "web",
        "container": "",
        "id": "f" * 64,
        "is_sandbox": True,
        "exit_code": None,
    }


def test_a_listing_that_the_runtime_changes_in_place_is_still_compared(runtime):
    relister, listing = relister_of(runtime), [WEB, DB]
    runtime.list_pods = lambda: listing
    relister.step(), relister.step()
    listing[0] = listed("web", app="exited")
    assert told(relister.step().events) == ["Died web/app"]


def test_while_one_pods_call_hangs_health_names_it_and_other_pods_events_keep_coming(runtime):
    """kubernetes/kubernetes#94829"""
    relister = relister_of(runtime)
    hang(runtime, relister, "web")
    assert steps_until(relister, 1) == ["Started db/app"]
    runtime.clock.sleep(90)
    runtime.set_pods(WEB, listed("db", app="exited"))
    relister.step()
    assert told(relister.take()) == ["Died db/app"]
    assert str(relister.health()) == (
        "PLEG is healthy: pleg was last seen active 0s ago; threshold is 3m0s; "
        "inspect_pod for default/web has taken 1m30s"
    )
    runtime.recover()
    assert steps_until(relister, 1) == ["Started web/app"]
    assert relister.health().calls == ()


def test_a_call_past_its_deadline_fails_and_is_not_repeated_until_it_returns(runtime):
    runtime.set_pods(WEB)
    relister = relister_of(runtime, timeout="10s")
    hang(runtime, relister, "web")
    runtime.clock.sleep(10)
    assert relister.step().failed == ()
    runtime.clock.sleep(1)
    assert [relister.step().failed for _ in range(3)] == [("web",), (), ()]
    assert (asked(runtime), relister.cache["web"].error) == (["web"], "no answer within 10s")
    runtime.recover()
    assert steps_until(relister, 1) == ["Started web/app"]
    assert asked(runtime) == ["web", "web"]


def test_hung_calls_never_take_more_threads_than_the_concurrency(runtime):
    relister, before = relister_of(runtime, max_threads=2), set(threading.enumerate())
    hang(runtime, relister, "web", "db")
    for number in range(50):
        runtime.set_pods(listed(f"pod{number}", app="running"))
        runtime.clock.sleep(600)
        relister.step(wait=0)
    assert len(set(threading.enumerate()) - before) == 2
    runtime.recover()
    assert steps_until(relister, 1) == ["Started pod49/app"]
    assert list(relister.cache) == ["pod49"]


def test_health_can_be_read_while_the_listing_hangs(runtime):
    relister = relister_of(runtime)
    relister.step()
    runtime.hang("list_pods")
    stepping = threading.Thread(target=relister.step)
    stepping.start()
    assert runtime.wait_until_hung()
    runtime.clock.sleep(181)
    verdict = relister.health()
    runtime.recover()
    stepping.join()
    assert not verdict
    assert str(verdict).endswith("; list_pods has taken 3m1s")
    assert verdict.to_dict()["calls"] == [
        {"name": "list_pods", "uid": None, "pod": None, "running_for_seconds": 181}
    ]


def test_listing_while_every_inspection_fails_is_degraded(runtime):
    relister = relister_of(runtime)
    fail_only(runtime, "web", "db")
    relister.step()
    assert relister.health().healthy
    assert str(relister.health()) == (
        "PLEG is degraded: pleg was last seen active 0s ago; threshold is 3m0s; "
        "cannot inspect default/web: OSError: refused (and 1 more)"
    )
    fail_only(runtime, "web")
    relister.step()
    assert (relister.health().degraded, len(relister.health().failing)) == (True, 1)
    runtime.set_pods(DB)
    relister.step()
    assert (relister.health().degraded, relister.health().failing) == (False, ())


@pytest.mark.parametrize(
    ("pods", "error"),
    [(None, "TypeError"), ([{"uid": "web"}], "expected ListedPod objects from list_pods")],
)
def test_a_listing_of_the_wrong_kind_is_a_failed_one(runtime, pods, error):
    relister, runtime.list_pods = relister_of(runtime), lambda: pods
    assert error in relister.step().error
    assert error in str(relister.health())


def test_an_inspection_of_the_wrong_kind_is_a_failed_one(runtime):
    runtime.inspect_pod = lambda pod: None
    relister = relister_of(runtime)
    assert relister.step().failed == ("web", "db")
    assert "not an InspectedPod" in relister.cache["web"].error


@pytest.mark.parametrize("seed", range(20))
def test_holding_tells_a_slow_consumer_of_every_container_that_was_ever_listed(seed):
    rng, runtime, heard, held = random.Random(seed), FakeRuntime(), [], 0
    relister, states = relister_of(runtime, queue_capacity=2, when_full="hold"), {}
    seen = set()
    for number in range(40):
        states[f"c{number}"] = "running"
        if states[victim := rng.choice(list(states))] == "running":
            states[victim] = "exited"
        elif rng.random() < 0.7:
            del states[victim]
        runtime.set_pods(
            *[
                listed(f"p{n}", **{c: s for c, s in states.items() if int(c[1:]) % 4 == n})
                for n in range(4)
            ]
        )
        held += len(relister.step().held)
        seen |= states.keys()
        heard += relister.take(rng.randrange(2))
    for pods in [runtime.list_pods()] * 5 + [[]] * 5:
        runtime.set_pods(*pods)
        heard += relister.take()
        relister.step()
    lives = {}
    for event in heard + relister.take():
        lives.setdefault(event.container.id, []).append(event.type.removeprefix("Container"))
    assert (held > 0, relister.metrics.dropped) == (True, 0)
    assert seen == lives.keys()
    assert all(x in (["Started", "Died", "Removed"], ["Died", "Removed"]) for x in lives.values())


@pytest.mark.parametrize(("keep", "ips"), [(False, ()), (True, ("10.0.0.2",))])
def test_a_stopped_pods_ips_after_a_failed_inspection(runtime, keep, ips):
    relister = relister_of(runtime, keep_ips_on_error=keep)
    runtime.set_ips("web", "10.0.0.2")
    relister.step()
    runtime.set_pods(listed("web", app="exited"))
    for failing in ({"web"}, set()):
        fail_only(runtime, *failing)
        relister.step()
    assert relister.cache["web"].pod.ips == ips


def test_an_unknown_pod_reads_as_empty(runtime):
    assert relister_of(runtime).cache.read("nobody").pod == InspectedPod(uid="nobody")


def test_a_relist_that_finds_no_change_satisfies_a_waiting_reader(runtime):
    relister = relister_of(runtime)
    relister.step()
    runtime.clock.sleep(5)
    assert relister.cache.wait_for_newer("web", 5, timeout=0) is None
    threading.Timer(0.01, relister.step).start()
    assert relister.cache.wait_for_newer("web", 5, timeout=PATIENCE).asked_at == 0


def test_a_relist_does_not_vouch_for_a_pod_whose_inspection_is_under_way(runtime):
    relister = relister_of(runtime)
    relister.step()
    runtime.clock.sleep(5)
    runtime.set_pods(listed("web", app="exited"), DB)
    hang(runtime, relister, "web")
    assert relister.cache.wait_for_newer("web", 5, timeout=0) is None
    assert relister.cache.wait_for_newer("db", 5, timeout=0).pod.uid == "db"


def test_a_loop_of_events_drops_nothing_however_small_the_queue(runtime):
    relister = relister_of(runtime, queue_capacity=1)
    with relister.events(interval=PATIENCE) as loop:
        events = iter(loop)
        assert sorted(told([next(events), next(events)])) == ["Started db/app", "Started web/app"]
        events.close()


def test_events_that_a_loop_did_not_hand_over_stay_in_the_queue(runtime):
    relister = relister_of(runtime)
    relister.step()
    with relister.events() as loop:
        for _ in loop:
            break
    assert told(relister.take()) == ["Started db/app"]


def test_cancelling_during_a_relist_loses_none_of_its_events(runtime):
    async def cancelled():
        fetching = asyncio.ensure_future(anext(aiter(relister.events())))
        await asyncio.to_thread(runtime.wait_until_hung)
        fetching.cancel()
        await asyncio.wait([fetching])

    relister = relister_of(runtime)
    runtime.hang("list_pods")
    asyncio.run(cancelled())
    runtime.recover()
    assert sorted(steps_until(relister, 2)) == ["Started db/app", "Started web/app"]


def test_cancelling_at_the_hand_over_puts_the_event_back_in_its_place(runtime):
    async def cancelled():
        fetching = asyncio.ensure_future(anext(aiter(relister.events())))
        await asyncio.sleep(0)
        # While this blocks the event loop, the event cannot arrive.
        assert taken.wait(PATIENCE)
        fetching.cancel()
        await asyncio.wait([fetching])
        return fetching.cancelled()

    def take(limit):
        events = Relister.take(relister, limit)
        workers.append(threading.current_thread())
        taken.set()
        return events

    relister, taken, workers = relister_of(runtime), threading.Event(), []
    relister.step()
    relister.take = take
    assert asyncio.run(cancelled())
    workers[0].join(PATIENCE)
    assert told(Relister.take(relister)) == ["Started web/app", "Started db/app"]


def test_a_held_pod_is_not_inspected_again_until_it_changes(runtime):
    relister = relister_of(runtime, queue_capacity=1, when_full="hold")
    assert [relister.step().held for _ in range(3)] == [("db",)] * 3
    relister.take()
    assert told(relister.step().events) == ["Started db/app"]
    assert sorted(asked(runtime)) == ["db", "web"]


def test_a_pod_that_gets_no_thread_fails_at_the_deadline_too(runtime):
    runtime.set_pods(WEB)
    relister = relister_of(runtime, max_threads=1)
    hang(runtime, relister, "web")
    runtime.set_pods(DB)
    relister.step(wait=0)
    runtime.clock.sleep(121)
    relister.step(wait=0)
    assert relister.health().failing == ("default/db: no thread free to ask within 2m0s",)


def test_a_relist_does_not_vouch_for_an_answer_to_an_earlier_question(runtime):
    def list_as_the_call_returns():
        runtime.recover()
        while any(call.pod for call in relister.health().calls):
            threading.Event().wait(0.001)
        return [listed("web", app="exited")]

    runtime.set_pods(WEB)
    relister = relister_of(runtime)
    hang(runtime, relister, "web")
    runtime.clock.sleep(5)
    runtime.list_pods = list_as_the_call_returns
    assert told(relister.step().events) == ["Started web/app"]
    assert relister.cache.wait_for_newer("web", 5, timeout=0) is None


def test_a_loop_can_leave_the_runtimes_wakeups_alone(runtime):
    runtime.wakeups = lambda: pytest.fail("subscribed")
    with relister_of(runtime).relists(wakeups=False) as loop:
        assert next(iter(loop)).error is None


def test_an_inspection_that_ends_late_wakes_the_loop(runtime):
    runtime.set_pods(WEB)
    runtime.hang(on="web")
    relister, stepped = relister_of(runtime), threading.Event()
    with relister.relists(interval="1h").start(lambda relist: stepped.set()):
        assert stepped.wait(PATIENCE)
        runtime.recover()
        assert told(relister.take(timeout=PATIENCE)) == ["Started web/app"]


def test_events_under_asyncio(runtime):
    async def first():
        async with relister_of(runtime).events() as loop:
            return await anext(aiter(loop))

    runtime.set_pods(WEB)
    assert told([asyncio.run(first())]) == ["Started web/app"]


def test_metrics_have_the_kubelets_names(runtime):
    relister = relister_of(runtime, queue_capacity=1)
    runtime.delay("list_pods", by=0.25)
    registry = CollectorRegistry()
    registry.register(PrometheusCollector(relister))
    assert registry.get_sample_value("kubelet_pleg_last_seen_seconds") == 0
    relister.step()
    runtime.clock.sleep(1)
    relister.step()
    assert {
        'kubelet_pleg_relist_duration_seconds_bucket{le="0.1"} 0.0',
        'kubelet_pleg_relist_duration_seconds_bucket{le="0.25"} 2.0',
        "kubelet_pleg_relist_duration_seconds_count 2.0",
        "kubelet_pleg_relist_interval_seconds_sum 1.25",
        "kubelet_pleg_discard_events 1.0",
    } <= set(generate_latest(registry).decode().splitlines())
    assert registry.get_sample_value("kubelet_pleg_last_seen_seconds") > 1e9


@pytest.mark.parametrize(
    "options",
    [{"queue_capacity": 0}, {"max_threads": "4"}, {"timeout": 0}, {"timeout": Duration(-1)}],
)
def test_a_bad_option_is_named(runtime, options):
    assert next(iter(options)) in str(refusal(Relister, runtime, **options))


def test_something_that_is_no_runtime_is_refused():
    assert "list_pods and inspect_pod" in str(refusal(Relister, [ListedPod("web")]))
