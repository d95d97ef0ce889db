"""As much of D-Bus and systemd as the systemd driver meets, on a `FakeKernel`'s host."""

import contextlib
import os
import socket
import threading

from jeepney import HeaderFields, new_error, new_method_return
from jeepney.low_level import Parser

from nodekit.cgroups import CgroupName

INFINITY = 2**64 - 1
JOB = "/org/freedesktop/systemd1/job/1"


class FakeSystemd:
    """It keeps units' properties and writes no file. Requests go into the kernel's log.

    A socket's path holds about 100 bytes, so give the kernel a relative root.
    """

    def __init__(self, kernel):
        self.units = {}
        """Each unit's properties, as (signature, value)."""
        self.errors = {}
        """The error to answer a method with. `None` hangs up instead."""
        self.job_polls = 0
        """How many times each job is listed before it is done."""
        self.jobs_succeed = True
        self._kernel, self._starting = kernel, None
        self.greeting = b"OK " + b"0" * 32
        self._log, self._polls_left, self._stopping = kernel.log, 0, False
        self._path = kernel.host.root / "run/dbus/system_bus_socket"
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self):
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(self._path))
        self._listener.listen()
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping = True
        with socket.socket(socket.AF_UNIX) as waker:
            waker.connect(str(self._path))
        self._thread.join()
        self._listener.close()

    def _serve(self):
        while not self._stopping:
            with self._listener.accept()[0] as client, client.makefile("rb") as stream:
                if stream.readline():
                    client.sendall(self.greeting + b"\r\n")
                    if stream.readline() == b"BEGIN\r\n":
                        self._converse(client, stream)

    def _converse(self, client, stream):
        parser = Parser()
        while data := stream.read1():
            for request in parser.feed(data):
                if (reply := self._reply(request)) is None:
                    return
                client.sendall(reply.serialise(serial=request.header.serial))

    def _reply(self, request):
        fields = request.header.fields
        method = fields[HeaderFields.member]
        if method == "Hello":
            return new_method_return(request, "s", (":1.1",))
        unit = request.body[0] if request.body else ""
        self._log.append((method, unit, request.body[1:]))
        if error := self._objection(method, unit, fields):
            return new_error(request, f"org.freedesktop.{error}", "s", (f"No, not {unit}.",))
        if method in self.errors:
            return None
        return new_method_return(request, *self._do(method, *request.body))

    def _objection(self, method, unit, fields):
        signatures = {
            "StartTransientUnit": "ssa(sv)a(sa(sv))",
            "SetUnitProperties": "sba(sv)",
            "StartUnit": "ss",
            "StopUnit": "ss",
            "ListJobs": "",
        }
        asked = fields[HeaderFields.interface], fields.get(HeaderFields.signature, "")
        if asked != ("org.freedesktop.systemd1.Manager", signatures.get(method)):
            return "DBus.Error.UnknownMethod"
        if method == "StartTransientUnit" and unit in self.units:
            return "systemd1.UnitExists"
        if method == "StopUnit" and unit not in self.units:
            return "systemd1.NoSuchUnit"
        return self.errors.get(method)

    def _do(self, method, unit=None, _mode=None, properties=(), _auxiliary=()):
        if method == "ListJobs":
            self._polls_left -= 1
            jobs = [(2, "other.service", "start", "waiting", f"{JOB}0", "/")]
            jobs += [(1, "", "start", "running", JOB, "/")] * (self._polls_left >= 0)
            if self._polls_left < 0 and self._starting and self.jobs_succeed:
                path = CgroupName.from_path(self._starting, "systemd").path("systemd")
                with contextlib.suppress(FileExistsError):
                    os.mkdir(self._kernel.directories("/")[0] / path.lstrip("/"))
            return "a(usssoo)", (jobs,)
        self.units.setdefault(unit, {}).update(properties)
        if method == "SetUnitProperties":
            return None, ()
        if method == "StopUnit":
            del self.units[unit]
        self._starting = unit if method != "StopUnit" and unit.endswith(".slice") else None
        self._polls_left = self.job_polls
        return "o", (JOB,)
