from datetime import datetime, timedelta, timezone

import pytest

from nodekit.testing import FakeClock


def test_it_moves_only_when_slept_on():
    clock = FakeClock(10)
    assert [clock.monotonic(), clock.monotonic()] == [10, 10]
    clock.sleep(86400.5)
    assert (clock.monotonic(), FakeClock().monotonic()) == (86410.5, 0)


def test_it_never_goes_back():
    clock = FakeClock(10)
    with pytest.raises(ValueError, match="non-negative"):
        clock.sleep(-1)
    assert clock.now == 10


def test_the_time_of_day_follows_and_can_be_stepped_alone():
    noon = datetime(2030, 6, 1, 12, tzinfo=timezone.utc)
    clock = FakeClock(10, wall_time=noon)
    clock.sleep("1m"), clock.sleep(timedelta(minutes=1))
    assert clock.wall_time() == noon + timedelta(minutes=2)
    clock.set_wall_time(noon)
    clock.sleep(1)
    assert (repr(clock), clock.wall_time().second) == ("FakeClock(131.0)", 1)
    with pytest.raises(ValueError, match="time zone"):
        clock.set_wall_time(datetime(2030, 6, 1))
