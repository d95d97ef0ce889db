"""Where the agent's pods come from: the API server, a URL, a file or a directory."""

import codecs
import http.client
import json
import os
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from nodekit import ParseError, Pod
from nodekit.status import LocalPod, PodStatus

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
TIMEOUT_SECONDS = 20
MOST_CHARACTERS = 16 << 20


class Unreadable(NamedTuple):
    """A pod that is on the node, of which only the metadata could be read."""

    pod: Pod
    fault: str

    def __str__(self) -> str:
        return f"cannot read the pod {self.pod.full_name!r}: {self.fault}"


class Listing(NamedTuple):
    """The node's pods, each with the status that it came with."""

    pods: list[LocalPod]
    unreadable: list[Unreadable]

    @property
    def everything(self) -> list[Pod]:
        """For telling which pods exist. The specs of the unreadable ones are placeholders."""
        return [each.pod for each in self.pods] + [each.pod for each in self.unreadable]


class PodSource:
    """Reads `location`, or without one, the API server's pods of `node`. Any thread may use it."""

    def __init__(self, location: str | None, *, node: str = "", account: Path = ACCOUNT) -> None:
        if not location and not (node and os.environ.get("KUBERNETES_SERVICE_HOST")):
            raise ValueError("give --pods, or run in a pod and give --node")
        self._location, self._node, self._account = location, node, account
        self._parsed: dict[int, LocalPod | Unreadable] = {}
        self._lock = threading.Lock()

    def read(self) -> Listing:
        """Account for every pod, or raise."""
        try:
            return self._read()
        except ParseError as error:
            raise ParseError(_without_excerpts(error), code=error.code) from None

    def _read(self) -> Listing:
        if self._location and "://" not in self._location:
            from nodekit import manifests  # Memory that an agent in a pod can do without.

            pods = manifests.load(self._location, node=self._node or None)
            return Listing([LocalPod(pod, PodStatus.from_object(pod)) for pod in pods], [])
        with self._lock:  # One answer in memory at a time.
            return self._parse(_get(self._location) if self._location else self._ask_the_api())

    def _parse(self, body: str) -> Listing:
        """Take each pod as it is decoded, so that the whole list is never held as dicts."""
        parsed: dict[int, LocalPod | Unreadable] = {}

        def take(fields: dict[str, object]) -> object:
            fields.pop("managedFields", None)
            spec = fields.get("spec")
            if not isinstance(spec, dict) or "containers" not in spec:
                return fields
            key = hash(json.dumps(fields))  # Few pods change between two reads.
            parsed[key] = self._parsed.get(key) or _read_pod(fields)
            return parsed[key]

        match json.loads(body, object_hook=take):
            case {"metadata": {"continue": str(token)}} if token:
                raise ValueError("expected a whole PodList; got one page of it")
            case {"items": list() | None as items}:  # An idle kubelet says null.
                pods = [
                    each if isinstance(each, LocalPod | Unreadable) else _read_pod(each)
                    for each in items or ()
                ]
                self._parsed = parsed
                return Listing(
                    [each for each in pods if isinstance(each, LocalPod)],
                    [each for each in pods if isinstance(each, Unreadable)],
                )
        raise ValueError("expected a PodList")

    def _ask_the_api(self) -> str:
        host = os.environ["KUBERNETES_SERVICE_HOST"]
        port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
        # Version 0 is answered from the server's cache, which is indexed by node.
        query = urlencode({"fieldSelector": f"spec.nodeName={self._node}", "resourceVersion": 0})
        return _get(
            f"https://{f'[{host}]' if ':' in host else host}:{port}/api/v1/pods?{query}",
            token=(self._account / "token").read_text().strip(),  # The kubelet rotates it.
            cafile=self._account / "ca.crt",
        )


def _get(url: str, *, token: str = "", cafile: Path | None = None) -> str:
    """Unlike urllib, this follows no redirect and uses no proxy, so a token goes no further."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
        raise ValueError("expected an http or https URL with a host, and no user or password")
    connection = http.client.HTTPConnection(parts.netloc, timeout=TIMEOUT_SECONDS)
    if parts.scheme == "https":
        tls = ssl.create_default_context(cafile=cafile)
        connection = http.client.HTTPSConnection(parts.netloc, timeout=TIMEOUT_SECONDS, context=tls)
    with closing(connection), _deadline(connection):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        connection.request("GET", parts._replace(scheme="", netloc="").geturl(), headers=headers)
        with connection.getresponse() as response:
            if response.status != 200:
                raise OSError(f"{parts.netloc} answered {response.status} {response.reason}")
            text = ""  # Decoded as it comes, so that it is never held twice.
            chunks = iter(lambda: response.read(1 << 16), b"")
            for piece in codecs.iterdecode(chunks, "utf-8", "replace"):  # An error would quote it.
                text += piece
                if len(text) > MOST_CHARACTERS:
                    raise OSError(f"{parts.netloc} sent over {MOST_CHARACTERS} characters")
            return text


@contextmanager
def _deadline(connection: http.client.HTTPConnection) -> Iterator[None]:
    """Connect, and limit the whole exchange. A socket's own timeout starts anew with each byte."""
    connection.connect()
    sock, expired = connection.sock, threading.Event()

    def hang_up() -> None:
        expired.set()
        with suppress(OSError):
            socket.socket.shutdown(sock, socket.SHUT_RDWR)  # Beneath TLS, which the reader is in.

    timer = threading.Timer(TIMEOUT_SECONDS, hang_up)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        if expired.is_set():
            raise TimeoutError(f"{connection.host} gave no whole answer in {TIMEOUT_SECONDS}s")


def _read_pod(item: object) -> LocalPod | Unreadable:
    try:
        return LocalPod(Pod.from_object(item), PodStatus.from_object(item))
    except ParseError as error:
        match item:
            case {"metadata": {"uid": str(uid)} as metadata} if uid:
                stand_in = {"metadata": metadata, "spec": {"containers": [{"name": "unknown"}]}}
                return Unreadable(Pod.from_object(stand_in), _without_excerpts(error))
        raise  # It could be any pod, so none can be taken for deleted.


def _without_excerpts(error: ParseError) -> str:
    """A message quotes its input, which can hold secrets, and anyone may read /healthz."""
    return "; ".join(": ".join((*each.where, each.code)) for each in error.problems)
