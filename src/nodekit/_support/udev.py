"""Waking up when the kernel announces a device change."""

from __future__ import annotations

import contextlib
import logging
from typing import Any

_log = logging.getLogger("nodekit")


class DeviceEvents:
    """A wake-up for a `Loop`."""

    def __init__(self, monitor: Any) -> None:
        self._monitor = monitor

    def fileno(self) -> int:
        return int(self._monitor.fileno())

    def drain(self) -> None:
        # An overflowed queue is an error, and like any event it means "read sysfs again".
        with contextlib.suppress(OSError):
            while self._monitor.poll(timeout=0) is not None:
                pass

    def close(self) -> None:
        self._monitor = None  # pyudev closes the socket with its last reference.


def device_events(*subsystems: str) -> list[DeviceEvents]:
    """Listen to these subsystems, or to nothing where udev cannot be had."""
    try:
        import pyudev

        # In a container no udev daemon relays events, so listen to the kernel itself.
        monitor = pyudev.Monitor.from_netlink(pyudev.Context(), source="kernel")
        for subsystem in subsystems:
            monitor.filter_by(subsystem)
        monitor.start()
    except (ImportError, OSError) as error:
        _log.info("no device events (%s); polling alone will notice changes", error)
        return []
    return [DeviceEvents(monitor)]
