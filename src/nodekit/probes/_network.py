"""Connections on which every step, from the look-up on, shares one deadline."""

from __future__ import annotations

import errno
import io
import ipaddress
import re
import socket
import threading
import time
from concurrent.futures import Future
from concurrent.futures import TimeoutError as NoResultYet
from typing import Any

from nodekit._errors import NodekitError, quote

MAX_OUTPUT_BYTES = 10 << 10
# A prober that has run out of these must not get every container on the node restarted.
OUR_OWN_TROUBLE = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)

_NAME = re.compile(r"[A-Za-z0-9_-]{1,63}(\.[A-Za-z0-9_-]{1,63})*\.?")
_ZONE = re.compile(r"[A-Za-z0-9_.-]*")
_MAX_LOOKUPS = 16


class Failed(Exception):
    """The probe fails, for the reason given."""


class Deadline:
    """Real time, whatever clock schedules the probes, since sockets wait in no other."""

    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def left(self) -> float:
        if (left := self._end - time.monotonic()) <= 0:
            raise TimeoutError
        return min(left, 2_000_000)  # The most that poll() takes.


class Dialer:
    """Opens a new connection each time. It knows nothing of proxies."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lookups: dict[str, Future[list[str]]] = {}

    def connect(self, host: str, port: int, deadline: Deadline) -> socket.socket:
        *others, last = [host] if as_ip(host) else self._resolve(host, deadline)
        for index, address in enumerate(others):
            # A silent address must leave time for the rest.
            share = deadline.left() / (len(others) + 1 - index)
            try:
                return socket.create_connection((address, port), share)
            except OSError:
                continue
        return socket.create_connection((last, port), deadline.left())

    def _resolve(self, name: str, deadline: Deadline) -> list[str]:
        # The C resolver cannot be interrupted, so it gets a thread, shared while it is stuck.
        with self._lock:
            if (lookup := self._lookups.get(name)) is None:
                if len(self._lookups) >= _MAX_LOOKUPS:
                    raise NodekitError(f"{_MAX_LOOKUPS} other names are still being looked up")
                lookup = Future()
                threading.Thread(
                    target=self._look_up, args=(name, lookup), name="nodekit-lookup", daemon=True
                ).start()
                self._lookups[name] = lookup
        try:
            return lookup.result(deadline.left())
        except NoResultYet:  # Not the built-in one before Python 3.11.
            raise TimeoutError from None

    def _look_up(self, name: str, lookup: Future[list[str]]) -> None:
        try:
            found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
            lookup.set_result([str(each[4][0]) for each in found])
        except Exception as error:
            lookup.set_exception(error)
        finally:
            with self._lock:
                del self._lookups[name]


class TimedReader(io.RawIOBase):
    """A socket's own timeout starts again with each byte, so a drip would outlast it."""

    def __init__(self, connection: socket.socket, deadline: Deadline) -> None:
        self._connection, self._deadline = connection, deadline

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._connection.settimeout(self._deadline.left())
        return self._connection.recv_into(buffer)


def as_ip(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text) if _ZONE.fullmatch(text.partition("%")[2]) else None
    except ValueError:
        return None


def choose_host(declared: str, pod_ip: str) -> str:
    """Return where to connect. An empty or unspecified address would mean the node itself."""
    if declared:
        if not as_ip(declared) and not _NAME.fullmatch(declared):
            raise Failed(f"the host {quote(declared)} is neither an address nor a name")
        return declared
    if not pod_ip:
        raise NodekitError("the pod has no IP address", code="no-address")
    ip = as_ip(pod_ip)
    if ip is None or (getattr(ip, "ipv4_mapped", None) or ip).is_unspecified:
        raise NodekitError(f"the pod's IP {quote(pod_ip)} is not an address", code="no-address")
    return pod_ip


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
