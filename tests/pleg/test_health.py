import asyncio
import contextlib
import json
import threading
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodekit import Duration, ParseError
from nodekit.pleg import RelistHealth
from nodekit.testing import FakeClock

NEVER = "pleg has yet to be successful"


def stale(elapsed):
    return f"pleg was last seen active {elapsed} ago; threshold is 3m0s"


def play(script, *, now=0.0):
    """Run steps such as `ok:2` (a listing of 2 s), `fail:120` and `wait:1`."""
    clock = FakeClock(now)
    health = RelistHealth(clock=clock)
    for action, seconds in (step.split(":") for step in script.split()):
        block = contextlib.nullcontext() if action == "wait" else health.relisting()
        with contextlib.suppress(TimeoutError), block:
            clock.sleep(float(seconds))
            if action == "fail":
                raise TimeoutError("no reply")
    return health.check()


@pytest.mark.parametrize(
    ("script", "code", "message"),
    [
        pytest.param("", "never-successful", NEVER, id="unhealthy until the first listing"),
        pytest.param("fail:1", "never-successful", NEVER, id="a failure is not a start"),
        pytest.param("ok:0 wait:180", "active", None, id="healthy at the threshold"),
        pytest.param("ok:0 wait:180.001", "stale", stale("3m0.001s"), id="unhealthy past it"),
        pytest.param("ok:200", "stale", stale("3m20s"), id="time counts from the start"),
        pytest.param("ok:0 fail:120", "active", None, id="one timeout is tolerated"),
        pytest.param("ok:0 fail:120 fail:120", "stale", stale("4m0s"), id="timeouts add up"),
        pytest.param("ok:0 fail:500 ok:1", "active", None, id="one success recovers"),
    ],
)
def test_verdict(script, code, message):
    verdict = play(script)
    assert (verdict.reason.code, verdict.message) == (code, message)
    assert bool(verdict) is verdict.healthy is (message is None)
    assert json.loads(json.dumps(verdict.to_dict()))["message"] == message


@pytest.mark.parametrize(
    ("script", "latency", "failures", "last_error"),
    [
        ("", None, 0, None),
        ("ok:0", 0, 0, None),
        ("ok:1 fail:5 fail:120 wait:9", 120, 2, "TimeoutError: no reply"),
        ("fail:120 ok:0.25", 0.25, 0, None),
    ],
)
def test_figures(script, latency, failures, last_error):
    figures = play(script).to_dict()
    assert figures["latency_seconds"] == latency
    assert (figures["failures"], figures["last_error"]) == (failures, last_error)


@settings(derandomize=True, deadline=None)
@given(now=st.floats(0, 2e9), millis=st.integers(0, 180_000))
def test_float_error_never_crosses_the_threshold(now, millis):
    script = f"ok:{millis / 1000} wait:{(180_000 - millis) / 1000}"
    assert play(script, now=now).healthy
    assert play(f"{script} wait:0.001", now=now).message == stale("3m0.001s")


def test_an_older_listing_that_ends_last_does_not_turn_time_back():
    clock = FakeClock()
    health = RelistHealth(clock=clock)
    with health.relisting():
        clock.sleep(200)
        with health.relisting():
            assert health.check().running_for == Duration(200)
    assert health.check().elapsed == Duration(0)


def test_health_is_readable_while_a_listing_hangs():
    clock = FakeClock()
    health = RelistHealth(clock=clock)
    began, released = threading.Event(), threading.Event()

    def poll():
        with health.relisting():
            began.set()
            released.wait(10)

    with health.relisting():
        pass
    thread = threading.Thread(target=poll)
    thread.start()
    assert began.wait(10)
    clock.sleep(181)
    verdict = health.check()
    released.set()
    thread.join()
    assert str(verdict) == f"PLEG is not healthy: {stale('3m1s')}"
    assert verdict.running_for == Duration(181)
    assert health.check().running_for is None


def test_a_cancelled_listing_is_a_failure():
    health = RelistHealth(clock=FakeClock())

    async def poll():
        with health.relisting():
            asyncio.current_task().cancel()
            await asyncio.Event().wait()

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(poll())
    assert (health.check().message, health.check().last_error) == (NEVER, "CancelledError")


@pytest.mark.parametrize("threshold", ["1m30s", 90, timedelta(seconds=90)])
def test_any_duration_is_a_threshold(threshold):
    assert RelistHealth(threshold=threshold).threshold == Duration(90)


@pytest.mark.parametrize("threshold", [0, "-1s", "3 minutes", None])
def test_bad_thresholds(threshold):
    with pytest.raises(ParseError, match="such as"):
        RelistHealth(threshold=threshold)
