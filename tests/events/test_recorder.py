"""The recorder never waits for its sink."""

import asyncio
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone

import pytest

from nodekit import NodekitError
from nodekit.events import Counts, Recorder, Settings
from nodekit.testing import FakeClock
from tests.builders import places, refusal
from tests.events.notices import different, notice

PATIENCE = 30  # Only a failing test waits this long.


def recorder(clock=None, **settings):
    return Recorder(component="agent", settings=Settings(**settings), clock=clock or FakeClock())


def messages(writes):
    return [write.notice.message for write in writes]


def holding(count):
    recording = recorder()
    for each in different(count):
        recording.record(each)
    return recording


def test_nothing_runs_until_asked():
    before = set(threading.enumerate())
    recording = holding(3)
    assert set(threading.enumerate()) <= before
    assert not recording.stop()
    assert messages(recording.take(1)) == ["fault 0"]
    assert messages(recording.take()) == ["fault 1", "fault 2"]
    assert recording.stop()


def test_none_is_ignored():
    recording = recorder()
    assert (recording.record(None), recording.counts()) == (None, Counts())


def test_the_clock_keeps_the_budget_and_the_event_shows_the_real_time():
    clock, before = FakeClock(), datetime.now(timezone.utc)
    recording = recorder(clock, burst=1)
    assert recording.record(notice()).write.first_seen >= before
    assert recording.record(notice()).outcome == "dropped"
    clock.sleep(300)
    assert recording.record(notice()).outcome == "counted"
    assert recording.counts() == Counts(sent=1, counted=1, over_budget=1, waiting=2)


def test_a_hung_sink_blocks_neither_recording_nor_stopping():
    entered, release, got = threading.Event(), threading.Event(), []

    def sink(write):
        got.append((write, threading.current_thread()))
        entered.set()
        release.wait()

    recording = recorder(queue_capacity=2).start(sink)
    try:
        recording.record(notice())
        assert entered.wait(PATIENCE)
        codes = [recording.record(each).reason.code for each in different(4)]
        assert codes == ["new", "new", "queue-full", "queue-full"]
        assert not recording.stop(timeout=0)
        with pytest.raises(NodekitError, match="still running"):
            recording.start(sink)
    finally:
        release.set()
    got[0][1].join(PATIENCE)
    assert len(got) == 1
    assert recording.counts() == Counts(sent=3, queue_full=2, waiting=2)
    assert recording.counts().dropped == 2


def test_a_sink_that_raises_is_reported_and_counted_and_gets_the_next_write():
    errors = []
    recording = holding(2).start(lambda write: int(write.notice.message), on_error=errors.append)
    assert recording.stop(timeout=PATIENCE)
    assert [type(error) for error in errors] == [ValueError] * 2
    assert recording.counts().to_dict()["failed"] == 2


@pytest.mark.parametrize("on_error", [None, lambda error: 1 / 0])
def test_an_error_that_nobody_handles_is_logged(caplog, on_error):
    assert holding(2).start(lambda write: 1 / 0, on_error=on_error).stop(timeout=PATIENCE)
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError] * 2


def test_a_coroutine_is_no_sink():
    async def send(write):
        raise AssertionError

    errors = []
    assert places(refusal(recorder().start, send)) == ["sink"]
    assert holding(1).start(lambda w: send(w), on_error=errors.append).stop(timeout=PATIENCE)
    assert "async for" in str(errors[0])


def test_leaving_a_block_sends_what_waits_and_it_can_start_again():
    recording, got = recorder(), []
    for count in (1, 2):
        with recording.start(got.append):
            recording.record(notice())
        assert got[-1].count == count


def test_a_sink_may_record_and_stop():
    recording, done = holding(1), queue.Queue()
    recording.start(lambda write: done.put((recording.record(notice()).outcome, recording.stop())))
    assert done.get(timeout=PATIENCE) == ("sent", False)


def test_many_threads_lose_no_count_and_keep_the_order():
    got = []
    recording = recorder(burst=400).start(got.append)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(recording.record, [notice()] * 400))
    assert recording.stop(timeout=PATIENCE)
    assert [write.count for write in got] == list(range(1, 401))


def test_a_for_loop_leaves_what_it_does_not_take():
    recording = holding(2)
    with recording.writes() as writes:
        assert messages([next(iter(writes))]) == ["fault 0"]
    assert messages(recording.take()) == ["fault 1"]


def test_async_for_gets_what_is_recorded_meanwhile():
    recording, got = holding(1), []

    async def main():
        async with recording.writes() as writes:
            async for write in writes:
                got.append(write)
                if len(got) == 2:
                    break
                asyncio.get_running_loop().call_soon(recording.record, notice("later"))

    asyncio.run(asyncio.wait_for(main(), PATIENCE))
    assert messages(got) == ["fault 0", "later"]


def test_a_write_on_its_way_to_a_cancelled_task_is_put_back(monkeypatch):
    recording, taken, release = holding(1), threading.Event(), threading.Event()
    take, workers = recording.take, []

    def slow_take(limit):
        writes = take(limit)
        workers.append(threading.current_thread())
        taken.set()
        release.wait(PATIENCE)
        return writes

    async def main():
        task = asyncio.ensure_future(anext(aiter(recording.writes())))
        await asyncio.to_thread(taken.wait, PATIENCE)
        task.cancel()
        await asyncio.wait([task])
        release.set()

    monkeypatch.setattr(recording, "take", slow_take)
    asyncio.run(main())
    workers[0].join(PATIENCE)
    assert messages(take()) == ["fault 0"]
