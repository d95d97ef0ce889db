"""The HTTP and HTTPS probe."""

from __future__ import annotations

import contextlib
import io
import socket
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

from nodekit._errors import quote
from nodekit._pod.probe import HTTPGet
from nodekit.probes import _http_wire as wire
from nodekit.probes._network import Deadline, Dialer, Failed, TimedReader, authority
from nodekit.probes._result import Outcome

_REDIRECTS = (301, 302, 303, 307, 308)
_MAX_REQUESTS = 10
_PORTS = {"http": 80, "https": 443}


class _Request(NamedTuple):
    scheme: str
    port: int
    target: str
    host_header: str


def probe_http(
    action: HTTPGet, host: str, dialer: Dialer, deadline: Deadline, user_agent: str
) -> tuple[Outcome, str]:
    """Every request goes to `host`, whatever the path, the headers or a redirect say."""
    bare = host.partition("%")[0]  # An IPv6 zone means nothing to the other end.
    named = wire.first(action.headers, "host") or authority(bare, action.port)
    request = _Request(action.scheme, action.port, wire.request_target(action.path), named)
    for _ in range(_MAX_REQUESTS):
        data = wire.build_request(request.target, request.host_header, action.headers, user_agent)
        with contextlib.ExitStack() as cleanup:
            connection = cleanup.enter_context(dialer.connect(host, request.port, deadline))
            if request.scheme == "https":
                connection = cleanup.enter_context(_secure(connection, bare, deadline))
            connection.settimeout(deadline.left())
            connection.sendall(data)
            stream = io.BufferedReader(TimedReader(connection, deadline), 1024)
            head = wire.read_head(stream)
            if not 200 <= head.status < 400:
                # The body is left out, since events show this to anyone who can list them.
                return Outcome.FAILURE, f"HTTP probe failed with statuscode: {head.status}"
            if following := _redirect(request, bare, head):
                request = following
                continue
            body = wire.read_body(stream, head).decode(errors="replace")
        if head.status >= 300:
            return Outcome.WARNING, f"Probe terminated redirects, Response body: {body}"
        return Outcome.SUCCESS, body
    raise Failed(f"stopped after {_MAX_REQUESTS} redirects")


def _redirect(request: _Request, host: str, head: wire.Head) -> _Request | None:
    """Return the next request, if the answer points to the same host, at whatever port."""
    location = head.headers.get("location")
    if head.status not in _REDIRECTS or not location:
        return None
    try:
        current = f"{request.scheme}://{authority(host, request.port)}{request.target}"
        url = urlsplit(urljoin(current, location))
        if url.hostname != host.lower():
            return None
        port = _PORTS[url.scheme] if url.port is None else url.port
        if url.scheme not in _PORTS:
            raise ValueError
    except (ValueError, KeyError):
        raise Failed(f"cannot follow the redirect to {quote(location)}") from None
    # A spec's Host header lasts only through relative redirects.
    named = url.netloc.rpartition("@")[2] if urlsplit(location).scheme else request.host_header
    target = wire.request_target(f"//host{url.path}{'?' if url.query else ''}{url.query}")
    return _Request(url.scheme, port, target, named)


def _secure(connection: socket.socket, host: str, deadline: Deadline) -> socket.socket:
    import ssl  # Slow to load.

    # Nothing is verified, as in the kubelet: no certificate is likely to name a pod's IP.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    connection.settimeout(deadline.left())  # It limits the handshake as a whole.
    return context.wrap_socket(connection, server_hostname=host.rstrip("."))
