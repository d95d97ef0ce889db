"""Pods with probes, and loopback servers to probe."""

import contextlib
import socket
import socketserver
import threading

from nodekit.probes import Probe, Prober
from nodekit.runtime import InspectedContainer, InspectedPod

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


def pod(name="web", *, metadata=(), spec=(), status=None, **container):
    return {
        "metadata": {"name": name, "uid": name, **dict(metadata)},
        "spec": {"containers": [{"name": "app", **container}], **dict(spec)},
        "status": status,
    }


def tcp(**numbers):
    return {"tcpSocket": {"port": 8080}, **numbers}


def running(run_id="c1", *, uid="web", name="app", ips=("127.0.0.1",), state="running", **more):
    container = InspectedContainer(id=run_id, name=name, state=state, **more)
    return InspectedPod(uid=uid, ips=ips, containers=(container,))


def run(*, ip="127.0.0.1", runtime=None, timeout=30, prober=None, **action):
    source = pod(livenessProbe={**action, "timeoutSeconds": timeout})
    probe = Probe(pod=source, container="app", kind="liveness", container_id="c1", ip=ip)
    return (prober or Prober(runtime)).run(probe)


def redirect(location, status=302):
    return f"HTTP/1.1 {status} X\r\nLocation: {location}\r\nContent-Length: 2\r\n\r\ngo".encode()


class Server(socketserver.ThreadingTCPServer):
    """Gives its answers in turn, and the last for ever. Each is bytes, or takes the socket."""

    request_queue_size = 64

    def __init__(self, *answers, ip="127.0.0.1", tls=None):
        self.address_family = socket.AF_INET6 if ":" in ip else socket.AF_INET
        super().__init__((ip, 0), None)
        self.answers, self.tls, self.port = list(answers) or [OK], tls, self.server_address[1]
        self.requests, self.peers, self.closing = [], [], threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def finish_request(self, connection, peer):
        self.peers.append(peer)
        with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
            if self.tls:
                connection = self.tls.wrap_socket(connection, server_side=True)
                cleanup.enter_context(connection)
            request = b""
            while b"\r\n\r\n" not in request and (data := connection.recv(65536)):
                request += data
            self.requests.append(request.decode())
            answer = self.answers.pop(0) if self.answers[1:] else self.answers[0]
            answer(connection) if callable(answer) else connection.sendall(answer)

    def drip(self, start, drop):
        def answer(connection):
            connection.sendall(start)
            while not self.closing.wait(0.05):
                connection.sendall(drop)

        return answer

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()
