"""Stand-ins for kernel notifications. No test opens a real udev monitor."""

import errno
import socket
from types import SimpleNamespace

NEVER = "24h"  # An interval that cannot be what woke a loop.
PATIENCE = 60  # Seconds after which a wait counts as a hang.


class FakeWakeup:
    def __init__(self):
        self._sender, self._receiver = socket.socketpair()
        self._receiver.setblocking(False)
        self.drained, self.closed = 0, False

    def ring(self):
        self._sender.send(b"!")

    def fileno(self):
        return self._receiver.fileno()

    def drain(self):
        self.drained += len(self._receiver.recv(4096))

    def close(self):
        self.closed = True
        self._sender.close()
        self._receiver.close()


class FakeMonitor(FakeWakeup):
    """As much of `pyudev.Monitor` as nodekit uses. `module` stands in for `pyudev`."""

    def __init__(self):
        super().__init__()
        self.calls, self.overflowed = [], False
        self.module = SimpleNamespace(Context=object, Monitor=self)

    def from_netlink(self, context, source):
        self.calls.append(f"listen to {source}")
        return self

    def filter_by(self, subsystem):
        self.calls.append(subsystem)

    def start(self):
        self.calls.append("start")

    def poll(self, timeout):
        assert timeout == 0
        if self.overflowed:
            raise OSError(errno.ENOBUFS, "No buffer space available")
        try:
            self.drained += len(self._receiver.recv(1))
        except BlockingIOError:
            return None
        return "a device"
