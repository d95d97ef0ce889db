import logging
import sys

import pytest

from nodekit._support.udev import device_events


def test_it_listens_to_the_kernel_itself_and_drains_every_event(monitor):
    (events,) = device_events("cpu", "node")
    assert monitor.calls == ["listen to kernel", "cpu", "node", "start"]
    assert events.fileno() == monitor.fileno()
    for _ in range(3):
        monitor.ring()
    events.drain()
    assert monitor.drained == 3


def test_an_overflowed_queue_is_only_another_event(monitor):
    (events,) = device_events("cpu")
    monitor.ring()
    monitor.overflowed = True
    events.drain()
    monitor.overflowed = False
    events.drain()
    assert monitor.drained == 1


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("from_netlink", ImportError("No library named udev")),
        ("from_netlink", OSError("Could not create udev monitor")),
        ("start", PermissionError("Operation not permitted")),
    ],
)
def test_where_udev_cannot_be_had_the_log_says_why(monitor, caplog, call, error):
    def fail(*args, **kwargs):
        raise error

    setattr(monitor, call, fail)
    with caplog.at_level(logging.INFO, "nodekit"):
        assert device_events("cpu") == []
    assert caplog.messages == [f"no device events ({error}); polling alone will notice changes"]


def test_without_pyudev_there_are_no_events(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyudev", None)
    assert device_events("cpu") == []
