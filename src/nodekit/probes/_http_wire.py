"""The bytes of an HTTP/1.1 probe.

`http.client` would take a 103 for the answer, refuse more than 100 headers, and let a spec
declare a body that is never sent.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import IO, NamedTuple
from urllib.parse import quote as percent_encode

from nodekit._errors import quote
from nodekit.probes._network import MAX_OUTPUT_BYTES, Failed

_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_HOST = re.compile(r"[A-Za-z0-9!$%&'()*+,.:;=\[\]_~-]+")
_ORIGIN = re.compile(r"^([A-Za-z][A-Za-z0-9+.-]*:)?//[^/?]*")
_STATUS = re.compile(rb"HTTP/[0-9]\.[0-9] +([0-9]{3})( .*)?")
_FRAMING = ("content-length", "transfer-encoding", "trailer")
_IN_PATH = "/$&+,:;=@"
_MAX_HEAD_BYTES = 1 << 20


class Head(NamedTuple):
    status: int
    headers: dict[str, str]


def request_target(path: str) -> str:
    """Turn a spec's path into one word. As in the kubelet, a host or fragment in it is dropped."""
    route, mark, query = _ORIGIN.sub("", path.partition("#")[0]).partition("?")
    if re.search(r"[\x00-\x1f\x7f]", path) or re.search("%(?![0-9A-Fa-f]{2})", route):
        target = _escape(path, _IN_PATH)  # Not a URL, so all of it is taken literally.
    else:
        target = _escape(route, _IN_PATH + "%!'()*[]") + mark
        target += _escape(query, _IN_PATH + "%!'()*[]?\"<>\\^`{|}")
    return target if target.startswith("/") else f"/{target}"


def build_request(
    target: str, host: str, given: Sequence[tuple[str, str]], user_agent: str
) -> bytes:
    for name, value in given:
        if not _TOKEN.fullmatch(name):
            raise Failed(f"invalid header name {quote(name)}")
        if _CONTROL.search(value):  # The value may be a secret, so it is not shown.
            raise Failed(f"invalid value for the header {name}: it holds a control character")
    if not _HOST.fullmatch(host):
        raise Failed(f"invalid Host header {quote(host)}")
    left_out = {"host", "user-agent", *_FRAMING}
    headers = [("Host", host)]
    if agent := first(given, "user-agent", user_agent):
        headers.append(("User-Agent", agent))
    if not first(given, "accept", "*/*"):
        left_out.add("accept")
    elif not first(given, "accept"):
        headers.append(("Accept", "*/*"))
    headers += ((name.title(), value) for name, value in given if name.lower() not in left_out)
    if first(given, "connection").lower() != "close":
        headers.append(("Connection", "close"))
    lines = [f"GET {target} HTTP/1.1", *(f"{name}: {value.strip()}" for name, value in headers)]
    return "\r\n".join([*lines, "", ""]).encode(errors="replace")


def first(headers: Sequence[tuple[str, str]], name: str, default: str = "") -> str:
    return next((value for key, value in headers if key.lower() == name), default)


def read_head(stream: IO[bytes]) -> Head:
    """Read the status and headers of the answer, passing over any interim ones."""
    room = _MAX_HEAD_BYTES
    while True:
        line = _line(stream, room)
        if not (match := _STATUS.fullmatch(line)):
            raise Failed(f"the answer is not HTTP: it starts with {quote(line)}")
        head = Head(int(match[1]), {})
        room -= len(line) + 2
        while line := _line(stream, room):
            room -= len(line) + 2
            name, _, value = line.decode(errors="surrogateescape").partition(":")
            head.headers.setdefault(name.lower(), value.strip())
        if head.status == 101 or not 100 <= head.status < 200:
            return head


def read_body(stream: IO[bytes], head: Head) -> bytes:
    """Read the body, or its first 10 KiB."""
    if head.status in (204, 304):
        return b""
    if head.headers.get("transfer-encoding", "").lower() == "chunked":
        return _read_chunks(stream)
    if (length := head.headers.get("content-length")) is None:
        return stream.read(MAX_OUTPUT_BYTES)
    if not re.fullmatch("[0-9]{1,19}", length):
        raise Failed(f"the answer has a bad Content-Length, {quote(length)}")
    return _exactly(stream, min(int(length), MAX_OUTPUT_BYTES))


def _read_chunks(stream: IO[bytes]) -> bytes:
    body = b""
    while True:
        digits = _line(stream, 4096).partition(b";")[0].strip()
        if not re.fullmatch(rb"[0-9A-Fa-f]{1,16}", digits):
            raise Failed(f"the answer has a bad chunk size, {quote(digits)}")
        size = int(digits, 16)
        body += _exactly(stream, min(size, MAX_OUTPUT_BYTES - len(body)))
        if not size or len(body) == MAX_OUTPUT_BYTES:
            return body
        if _line(stream, 4096):
            raise Failed("the answer has a chunk that is longer than it says")


def _line(stream: IO[bytes], room: int) -> bytes:
    line = stream.readline(max(room, 0))
    if not line.endswith(b"\n"):
        raise Failed("the answer's headers are too long" if len(line) >= room else _CUT_SHORT)
    return line.rstrip(b"\r\n")


def _exactly(stream: IO[bytes], count: int) -> bytes:
    if len(data := stream.read(count)) < count:
        raise Failed(_CUT_SHORT)
    return data


def _escape(text: str, safe: str) -> str:
    try:
        return percent_encode(text, safe, errors="surrogateescape")
    except UnicodeEncodeError:
        return percent_encode(text, safe, errors="replace")


_CUT_SHORT = "the connection closed before the answer was complete"
