"""Where the agent's pods come from: the API server, a URL, a file or a directory."""

import codecs
import http.client
import json
import os
import ssl
import threading
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from nodekit import Pod
from nodekit.status import LocalPod, PodStatus

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
TIMEOUT_SECONDS = 20
MOST_CHARACTERS = 16 << 20


class PodSource:
    """Reads `location`, or without one, the API server's pods of `node`. Any thread may use it."""

    def __init__(self, location: str | None, *, node: str = "", account: Path = ACCOUNT) -> None:
        if not location and not (node and os.environ.get("KUBERNETES_SERVICE_HOST")):
            raise ValueError("give --pods, or run in a pod and give --node")
        self._location, self._node, self._account = location, node, account
        self._parsed: dict[int, LocalPod] = {}
        self._lock = threading.Lock()

    def read(self) -> list[LocalPod]:
        """Return all the pods, each with the status that it came with, or raise."""
        if self._location and "://" not in self._location:
            from nodekit import manifests  # Memory that an agent in a pod can do without.

            return list(map(_with_status, manifests.load(self._location, node=self._node or None)))
        with self._lock:  # One answer in memory at a time.
            return self._parse(_get(self._location) if self._location else self._ask_the_api())

    def _parse(self, body: str) -> list[LocalPod]:
        """Take each pod as it is decoded, so that the whole list is never held as dicts."""
        parsed: dict[int, LocalPod] = {}

        def take(fields: dict[str, object]) -> object:
            fields.pop("managedFields", None)
            spec = fields.get("spec")
            if not isinstance(spec, dict) or "containers" not in spec:
                return fields
            key = hash(json.dumps(fields))  # Few pods change between two reads.
            parsed[key] = self._parsed.get(key) or _with_status(fields)
            return parsed[key]

        match json.loads(body, object_hook=take):
            case {"metadata": {"continue": str(token)}} if token:
                raise ValueError("expected a whole PodList; got one page of it")
            case {"items": list() | None as items}:  # An idle kubelet says null.
                pods = [
                    each if isinstance(each, LocalPod) else _with_status(each)
                    for each in items or ()
                ]
                self._parsed = parsed
                return pods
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
    with closing(connection):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        connection.request("GET", parts._replace(scheme="", netloc="").geturl(), headers=headers)
        with connection.getresponse() as response:
            if response.status != 200:
                raise OSError(f"{parts.netloc} answered {response.status} {response.reason}")
            text = ""  # Decoded as it comes, so that it is never held twice.
            for piece in codecs.iterdecode(iter(lambda: response.read(1 << 16), b""), "utf-8"):
                text += piece
                if len(text) > MOST_CHARACTERS:
                    raise OSError(f"{parts.netloc} sent over {MOST_CHARACTERS} characters")
            return text


def _with_status(item: object) -> LocalPod:
    return LocalPod(Pod.from_object(item), PodStatus.from_object(item))
