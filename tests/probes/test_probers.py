"""TCP, gRPC and exec probes, and what all probers have in common."""

import errno
import os
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import grpc
import pytest

from nodekit import ParseError
from nodekit.probes import Prober, Settings
from nodekit.runtime import CRIClient
from tests.fake_cri import FakeCRI, cri, decode, encode, refuse  # noqa: F401
from tests.probes.support import run
from tests.wakeups import PATIENCE

SERVING = b"\x08\x01"


@pytest.fixture
def health():
    servers = []

    def start(answer, ip="127.0.0.1", service="grpc.health.v1.Health"):
        check = answer if callable(answer) else lambda request, context: answer
        methods = {"Check": grpc.unary_unary_rpc_method_handler(check)}
        handler = grpc.method_handlers_generic_handler(service, methods)
        servers.append(server := grpc.server(ThreadPoolExecutor(4), handlers=[handler]))
        port = server.add_insecure_port(f"{ip}:0")
        server.start()
        return {"port": port}

    yield start
    for server in servers:
        server.stop(None).wait()


@pytest.fixture
def dialled(monkeypatch):
    """Stands in for every way to connect."""
    dial = mock.Mock(side_effect=OSError(errno.EMFILE, "Too many open files"))
    for module, name in [
        (socket, "create_connection"),
        (socket, "getaddrinfo"),
        (grpc, "insecure_channel"),
    ]:
        monkeypatch.setattr(module, name, dial)
    return dial


def test_tcp_passes_if_it_connects(own_socket):
    own_socket.listen()
    assert run(tcpSocket={"port": own_socket.getsockname()[1]}).outcome == "success"


@pytest.mark.parametrize("action", ["tcpSocket", "httpGet", "grpc"])
def test_a_refused_connection_fails(own_socket, action):
    result = run(**{action: {"port": own_socket.getsockname()[1]}})
    assert (result.outcome, "refused" in result.output) == ("failure", True)


@pytest.mark.skipif(
    sys.platform != "linux", reason="Linux ignores a connection that it cannot queue"
)
def test_the_timeout_covers_connecting(own_socket):
    own_socket.listen(0)
    with socket.create_connection(own_socket.getsockname()):
        result = run(tcpSocket={"port": own_socket.getsockname()[1]}, timeout=1)
    assert (result.outcome, "timed out" in result.output) == ("failure", True)


def test_a_host_replaces_the_pods_ip_and_each_of_its_addresses_is_tried(monkeypatch):
    found = [(0, 0, 0, "", (ip, 0)) for ip in ("127.0.0.2", "127.0.0.3")]
    dial = mock.Mock(side_effect=[ConnectionRefusedError(), mock.Mock()])
    monkeypatch.setattr(socket, "getaddrinfo", mock.Mock(return_value=found))
    monkeypatch.setattr(socket, "create_connection", dial)
    assert run(tcpSocket={"host": "db.test", "port": 5}, ip="").outcome == "success"
    assert [call.args[0] for call in dial.mock_calls] == [("127.0.0.2", 5), ("127.0.0.3", 5)]


def test_an_unknown_name_fails(dialled):
    dialled.side_effect = socket.gaierror(-2, "unknown name")
    result = run(tcpSocket={"host": "db.test", "port": 5})
    assert (result.outcome, result.output) == ("failure", "db.test:5: unknown name")


@pytest.mark.parametrize("action", ["tcpSocket", "httpGet", "grpc"])
@pytest.mark.parametrize("ip", ["", "0.0.0.0", "::", "::ffff:0.0.0.0", "name", "::1%a,b"])
def test_a_pod_without_an_ip_is_probed_nowhere(dialled, action, ip):
    result = run(**{action: {"port": 5}}, ip=ip)
    assert (result.outcome, "IP" in result.output, dialled.called) == ("error", True, False)


@pytest.mark.parametrize("host", ["a b", "a\r\nB: c", "a/b", "a@b", "a:1"])
def test_a_host_is_only_a_host(dialled, host):
    assert (run(httpGet={"port": 5, "host": host}).outcome, dialled.called) == ("failure", False)


def test_a_port_name_that_nothing_has_is_an_error(dialled):
    result = run(httpGet={"port": "web"})
    assert (result.outcome, "no port named 'web'" in result.output) == ("error", True)


def test_running_out_of_descriptors_is_not_the_containers_fault(dialled):
    assert run(tcpSocket={"port": 5}).outcome == "error"


@pytest.mark.parametrize(
    ("answer", "outcome", "output"),
    [
        (SERVING, "success", "service healthy"),
        (b"\x08\x02", "failure", '"NOT_SERVING"'),
        (b"", "failure", '"UNKNOWN"'),
        (b"\xff", "failure", "malformed"),
        (refuse("NOT_FOUND"), "failure", "NOT_FOUND"),
        (refuse("UNIMPLEMENTED"), "failure", "does not implement"),
        pytest.param(b"x" * 10241, "failure", "RESOURCE_EXHAUSTED", id="over 10 KiB"),
    ],
)
def test_grpc_passes_only_when_serving(health, answer, outcome, output):
    result = run(grpc=health(answer))
    assert (result.outcome, output in result.output) == (outcome, True)


@pytest.mark.parametrize(
    ("start", "outcome"),
    [("failed to connect to all addresses; last error: socket", "error"), ("my db", "failure")],
)
def test_grpc_tells_our_lack_of_descriptors_from_the_servers(health, start, outcome):
    answer = refuse("UNAVAILABLE", f"{start}: {os.strerror(errno.EMFILE)}")
    assert run(grpc=health(answer)).outcome == outcome


def test_grpc_names_the_service_and_itself(health):
    seen = []

    def check(request, context):
        seen.append((request, dict(context.invocation_metadata())["user-agent"].split()[0]))
        return SERVING

    run(grpc=health(check) | {"service": "db"})
    assert seen == [(b"\x0a\x02db", "kube-probe/1.34")]


def test_grpc_over_ipv6(health, serve):
    serve(ip="::1")  # Skips where there is none.
    assert run(grpc=health(SERVING, "[::1]"), ip="::1").outcome == "success"


def test_grpc_times_out(health):
    result = run(grpc=health(FakeCRI(None).hang), timeout=1)
    assert (result.outcome, "timed out after 1s" in result.output) == ("failure", True)


def test_grpc_probes_at_the_same_instant_share_no_connection(health):
    both, peers = threading.Barrier(2), set()

    def check(request, context):
        peers.add(context.peer())
        both.wait(PATIENCE)
        return SERVING

    action = health(check)
    with ThreadPoolExecutor(2) as pool:
        outcomes = list(pool.map(lambda _: run(grpc=action).outcome, range(2)))
    assert (outcomes, len(peers)) == (["success"] * 2, 2)


def test_grpc_uses_no_proxy(health, serve, monkeypatch):
    proxy = serve(b"")
    for name in ("no_proxy", "no_grpc_proxy"):
        monkeypatch.delenv(name, raising=False)
    for name in ("grpc_proxy", "https_proxy", "http_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.port}")
    monkeypatch.setenv("GRPC_ADDRESS_HTTP_PROXY", f"127.0.0.1:{proxy.port}")
    monkeypatch.setenv("GRPC_ADDRESS_HTTP_PROXY_ENABLED_ADDRESSES", "127.0.0.1")
    assert (run(grpc=health(SERVING)).outcome, proxy.peers) == ("success", [])


def test_grpc_names_its_extra(dialled, monkeypatch):
    monkeypatch.setitem(sys.modules, "grpc", None)
    result = run(grpc={"port": 5})
    assert (result.outcome, "nodekit[cri]" in result.output) == ("error", True)


@pytest.mark.parametrize(
    ("answer", "outcome", "output"),
    [
        (encode("ExecSyncResponse", stdout=b"o", stderr=b"e"), "success", "oe"),
        (encode("ExecSyncResponse", stdout=b"x" * 20000, exit_code=1), "failure", "x" * 10240),
        (refuse("DEADLINE_EXCEEDED"), "failure", "timed out after 7s"),
        (refuse("UNKNOWN", "runtime trouble"), "error", "runtime trouble"),
    ],
    ids=["exit 0", "exit 1", "timeout", "runtime error"],
)
def test_exec_through_the_cri_client(cri, answer, outcome, output):  # noqa: F811
    cri.answers["ExecSync"] = answer
    with CRIClient(cri.socket) as client:
        result = run(exec={"command": ["cat", "a b"]}, runtime=client, timeout=7, ip="")
    assert (result.outcome, result.output.endswith(output)) == (outcome, True)
    assert len(result.output) <= 10240
    request = decode("ExecSyncRequest", cri.requests[0][1])
    assert (request.id, request.cmd, request.timeout) == ("c1", ["cat", "a b"], 7)


def test_exec_needs_a_runtime():
    result = run(exec={"command": ["true"]})
    assert (result.outcome, "needs a runtime" in result.output) == ("error", True)


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda: Prober("a path"), "runtime"),
        (lambda: Settings(user_agent="a\r\nB: c"), "user_agent"),
        (lambda: Settings(max_threads=0), "max_threads"),
    ],
)
def test_bad_options_are_named(build, name):
    with pytest.raises(ParseError, match=name):
        build()
