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
