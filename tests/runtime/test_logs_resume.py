import asyncio
import threading

import pytest

from nodekit.runtime import LogReader
from tests.runtime.log_files import records, texts
from tests.wakeups import PATIENCE


@pytest.fixture
def reader(tmp_path):
    (tmp_path / "0.log").write_bytes(records("a", "b", "c"))
    with LogReader(tmp_path / "0.log") as reader:
        yield reader


@pytest.mark.parametrize("rest", [LogReader.step, list])
def test_lines_that_a_loop_left_come_next(reader, rest):
    assert texts([next(iter(reader.follow()))]) == ["a"]
    assert not reader.caught_up
    assert texts(rest(reader)) == ["b", "c"]


def test_cancelling_during_a_read_loses_nothing(reader):
    began, cancelled, real_step = threading.Event(), threading.Event(), reader.step

    def slow_step():
        lines = real_step()
        began.set()
        assert cancelled.wait(PATIENCE)
        return lines

    async def cancel():
        task = asyncio.ensure_future(anext(aiter(reader.follow())))
        assert await asyncio.to_thread(began.wait, PATIENCE)
        task.cancel()
        await asyncio.wait([task])
        cancelled.set()

    reader.step = slow_step
    asyncio.run(cancel())
    assert texts(real_step()) == ["a", "b", "c"]


def test_cancelling_with_a_line_on_its_way_loses_nothing(reader):
    async def cancel():
        lines = aiter(reader.follow())
        assert texts([await anext(lines)]) == ["a"]
        task = asyncio.ensure_future(anext(lines))
        await asyncio.sleep(0)
        while len(reader._unclaimed) > 1:  # Blocks the event loop, so "b" cannot arrive.
            threading.Event().wait(0.001)
        task.cancel()
        await asyncio.wait([task])

    before = set(threading.enumerate())
    asyncio.run(cancel())
    for worker in set(threading.enumerate()) - before:
        worker.join(PATIENCE)
    assert texts(reader.step()) == ["b", "c"]
