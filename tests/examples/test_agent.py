"""The example agent, on a recorded host, against a runtime and an API server on this machine."""

import contextlib
import importlib
import json
import re
import shlex
import shutil
import signal
import ssl
import subprocess
import sys
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme
import yaml

from nodekit import Host, ParseError
from nodekit.testing import FakeClock
from tests.archives import unpack
from tests.fake_cri import cri  # noqa: F401
from tests.recordings import Recording
from tests.wakeups import PATIENCE

CHECKOUT = Path(__file__).parents[2]
EXAMPLE = CHECKOUT / "examples/agent"
NODE = Recording("v2-cgroupfs")
# The pod of the runtime's recordings. The host's recording has no cgroup for it.
RESTARTS = {
    "metadata": {"name": "restarts-lab", "uid": "40369c2e9e52dfed7522c1c06d7fd1a8"},
    "spec": {"containers": [{"name": "app", "env": [{"name": "KEY", "value": "hunter2"}]}]},
}
READS = re.compile(r"Version|List.*|.*Status|ImageFsInfo")


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    names = ("agent", "endpoints", "pod_source")
    yield SimpleNamespace(**{name: importlib.import_module(name) for name in names})
    for name in names:
        del sys.modules[name]


@pytest.fixture
def runtime(cri):  # noqa: F811
    unpack(NODE.path / "root.tar.xz", cri.root)
    cri.config = Path(
        shutil.copy(NODE.path / "kubelet.yaml", cri.root / "var/lib/kubelet/config.yaml")
    )
    return cri


@contextlib.contextmanager
def pod_server(tls=None):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append((self.path, self.headers["Authorization"]))
            server.answering.wait()
            self.send_response(server.code)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(json.dumps(server.body).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.requests, server.code, server.answering = [], 200, threading.Event()
        server.body = {"items": [*NODE.read("pods.json")["items"], RESTARTS]}
        server.url = f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}/pods"
        server.answering.set()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.answering.set()
            server.shutdown()


@pytest.fixture
def pods():
    with pod_server() as server:
        yield server


@pytest.fixture
def api(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    (tmp_path / "token").write_text("first\n")
    with pod_server(tls) as server:
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.server_port))
        yield server


def get(port, path):
    with contextlib.closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        body = response.read().decode()
        return response.status, body if path == "/metrics" else json.loads(body)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def app_of(items):
    [pod] = (each for each in items if each["name"] == "restarts-lab")
    return pod["status"].get("containerStatuses", [{}])[0]


@pytest.fixture
def make(example, runtime, pods):
    """Give an agent whose tasks the test runs, on a fake clock, with a real server."""
    with contextlib.ExitStack() as cleanup:

        def make():
            source = example.pod_source.PodSource(pods.url)
            agent = example.agent.Agent(source, host=Host(runtime.root), clock=FakeClock())
            cleanup.enter_context(agent.runtime)
            server = cleanup.enter_context(example.endpoints.Server(agent, "127.0.0.1", 0))
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            cleanup.callback(server.shutdown)
            agent.get = lambda path: get(server.server_address[1], path)
            agent.run_all = lambda: [agent.run(task) for task in example.agent.TASKS]
            agent.failing = lambda: {name for name, found in agent.checks().items() if found}
            return agent

        yield make


@pytest.fixture
def start(runtime, pods, tmp_path):
    """Give the real program, once it listens."""
    with contextlib.ExitStack() as cleanup:

        def start():
            log = tmp_path / "log"
            options = ["--root", runtime.root, "--pods", pods.url, "--port", "0"]
            command = [sys.executable, EXAMPLE / "agent.py", *options]
            with log.open("w") as stderr:
                process = cleanup.enter_context(subprocess.Popen(command, stderr=stderr))
            cleanup.callback(process.kill)
            port = until(lambda: re.search(r"listening on 127.0.0.1 port (\d+)", log.read_text()))
            process.get, process.log = lambda path: get(int(port[1]), path), log.read_text
            return process

        yield start


def contents(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_the_program_serves_changes_nothing_and_stops(start, runtime, stop):
    runtime.stage = "3-restarted"
    before, agent = contents(runtime.root), start()
    until(lambda: all(check["ok"] for check in agent.get("/healthz")[1]["checks"].values()))
    until(lambda: app_of(agent.get("/pods")[1]["items"]).get("restartCount") == 1)
    metrics = agent.get("/metrics")[1]
    assert 'nodekit_check_ok{check="doctor"} 1.0' in metrics
    assert "nodekit_doctor_containers 15.0" in metrics
    assert "kubelet_pleg_relist_duration_seconds_count" in metrics
    assert "hunter2" not in str(agent.get("/pods"))
    assert agent.get("/healthz/nothing")[0] == agent.get("/")[0] == 404

    agent.send_signal(stop)
    assert agent.wait(PATIENCE) == 0
    assert agent.log().endswith(f"stopping on {stop.name}\n")
    assert contents(runtime.root) == before
    assert all(READS.fullmatch(name) for name, _ in runtime.requests)


def test_the_program_answers_and_stops_while_everything_hangs(start, runtime, pods):
    runtime.answers["ListPodSandbox"] = runtime.hang
    pods.answering.clear()
    agent = start()
    until(lambda: runtime.hanging.is_set() and pods.requests)
    assert [agent.get(path)[0] for path in ("/healthz", "/pods", "/metrics")] == [200] * 3
    assert agent.get("/healthz/pleg")[0] == 503
    agent.terminate()
    assert agent.wait(15) == 0  # Its calls would time out after 20 s.
    assert "Traceback" not in agent.log()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "give --pods"),
        (["--pods=x", "--endpoint=tcp://x"], "a socket's path"),
        (["--pods=x", "--port=70000"], "port must be"),
    ],
)
def test_bad_options_get_one_message(tmp_path, options, message):
    command = [sys.executable, EXAMPLE / "agent.py", "--root", tmp_path, *options]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (result.returncode, message in result.stderr.splitlines()[-1]) == (2, True)


def test_it_waits_for_a_runtime_that_is_down_and_follows_it_through_a_restart(make, runtime):
    runtime.stop()
    agent = make()
    agent.run_all()
    assert agent.failing() == {"runtime", "pleg", "gc"}
    assert (agent.get("/healthz")[0], agent.get("/healthz/runtime")[0]) == (200, 503)

    runtime.start()
    until(lambda: agent.run_all() and "running" in app_of(agent.pod_statuses()).get("state", {}))
    assert agent.failing() == set()

    runtime.stop()
    agent.clock.sleep(181)
    agent.run_all()
    assert agent.failing() == {"runtime", "pleg", "gc"}
    assert "running" in app_of(agent.pod_statuses())["state"]

    runtime.stage = "3-restarted"
    runtime.start()
    until(lambda: agent.run_all() and app_of(agent.pod_statuses())["restartCount"] == 1)
    assert agent.failing() == set()


def test_only_a_stuck_task_fails_liveness(make):
    agent = make()
    agent.run_all()
    agent.clock.sleep(331)
    for task in ("runtime", "eviction", "gc", "doctor"):
        agent.run(task)
    code, body = agent.get("/healthz")
    assert (code, body["checks"]["alive"]["problems"]) == (503, ["the task pods is stuck"])
    assert agent.run("pods") == []
    assert agent.get("/healthz")[0] == 200


@pytest.mark.parametrize(
    ("code", "body"),
    [
        (503, {"items": []}),
        (200, ["not", "a", "PodList"]),
        (200, {"items": [{"spec": {}}]}),
        (200, {"items": [], "metadata": {"continue": "more"}}),
    ],
)
def test_a_failing_source_keeps_its_pods_and_condemns_none(make, pods, runtime, code, body):
    runtime.stage = "2-exited"
    agent, good = make(), pods.body
    agent.run_all()
    pods.code, pods.body = code, body
    agent.run_all()
    assert agent.failing() == {"pods", "gc"}
    assert len(agent.pod_statuses()) == len(good["items"])
    assert "nodekit_gc_removable 0.0" in agent.get("/metrics")[1]
    pods.code, pods.body = 200, good
    agent.run_all()
    assert agent.failing() == set()


def test_deleted_pods_are_forgotten_and_their_remains_only_reported(make, pods, runtime):
    runtime.stage = "2-exited"
    agent = make()
    agent.run_all()
    pods.body = {"items": None}
    agent.run_all()
    code, body = agent.get("/healthz")
    assert (code, agent.failing(), agent.pod_statuses()) == (200, {"doctor"}, [])
    assert "belongs to none of the active pods" in body["checks"]["doctor"]["problems"][-1]
    assert body["notes"]["gc"][0].startswith("would remove container default/restarts-lab/app")
    assert all(READS.fullmatch(name) for name, _ in runtime.requests)


def test_a_misspelt_configuration_is_used_and_eviction_is_a_dry_run(make, runtime, pods):
    with runtime.config.open("a") as file:
        file.write("podPidLimit: 9\nevictionHard: {memory.available: 99%}\n")
    for pod in pods.body["items"]:
        pod["metadata"].pop("annotations", None)  # A static pod is never evicted.
    agent = make()
    agent.run_all()
    assert agent.failing() == {"eviction", "doctor"}
    pressure, victim = agent.checks()["eviction"]
    assert (pressure, victim.startswith("would evict default/")) == ("MemoryPressure", True)
    assert any("podPidsLimit" in note for note in agent.notes["config"])


def test_without_a_configuration_it_says_so_and_uses_the_defaults(make, runtime):
    runtime.config.unlink()
    agent = make()
    agent.run_all()
    assert agent.failing() == {"config"}


def test_the_api_server_is_asked_for_one_node_with_the_latest_token(example, api, tmp_path):
    source = example.pod_source.PodSource(None, node="a&b", account=tmp_path)
    first = source.read()
    (tmp_path / "token").write_text("second")
    assert list(map(id, source.read())) == list(map(id, first))
    assert len(first) == len(api.body["items"])
    path = "/api/v1/pods?fieldSelector=spec.nodeName%3Da%26b&resourceVersion=0"
    assert api.requests == [(path, "Bearer first"), (path, "Bearer second")]


def test_the_token_goes_nowhere_else(example, api, pods, tmp_path, monkeypatch):
    for name in ("https_proxy", "HTTPS_PROXY"):
        monkeypatch.setenv(name, pods.url)
    example.pod_source.PodSource(pods.url, node="n", account=tmp_path).read()
    source = example.pod_source.PodSource(None, node="n", account=tmp_path)
    api.code = 307
    with pytest.raises(OSError, match="answered 307"):
        source.read()
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.crt")
    with pytest.raises(ssl.SSLCertVerificationError):
        source.read()
    assert (len(api.requests), pods.requests) == (1, [("/pods", None)])


def test_a_list_that_is_too_long_is_refused(example, pods, monkeypatch):
    monkeypatch.setattr(example.pod_source, "MOST_CHARACTERS", 100)
    with pytest.raises(OSError, match="over 100 characters"):
        example.pod_source.PodSource(pods.url).read()


@pytest.mark.parametrize("name", ["", "pod.json"], ids=["directory", "file"])
def test_files_are_read_afresh(example, tmp_path, name):
    source = example.pod_source.PodSource(str(tmp_path / name))
    (tmp_path / "pod.json").write_text(json.dumps(RESTARTS))
    assert [each.pod.name for each in source.read()] == ["restarts-lab"]
    (tmp_path / "pod.json").write_text("{")
    with pytest.raises(ParseError):
        source.read()


def test_the_daemonset_holds_no_more_than_it_needs():
    objects = {o["kind"]: o for o in yaml.safe_load_all((EXAMPLE / "daemonset.yaml").read_text())}
    assert objects["ClusterRole"]["rules"] == [
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}
    ]
    spec = objects["DaemonSet"]["spec"]["template"]["spec"]
    [container] = spec["containers"]
    assert spec["securityContext"]["runAsNonRoot"]
    assert container["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
    mounts = {each["name"]: each for each in container["volumeMounts"]}
    secrets = ("/var/lib/kubelet/pods", "/var/lib/kubelet/pki", "/etc/kubernetes")
    for volume in (each for each in spec["volumes"] if "hostPath" in each):
        path, mount = volume["hostPath"]["path"], mounts[volume["name"]]
        assert (mount["mountPath"], mount["readOnly"]) == (f"/host{path}", True)
        assert not any(Path(secret).is_relative_to(path) for secret in secrets)
        assert f"`{path}`" in (CHECKOUT / "docs/agent.md").read_text()


def test_the_dockerfile_copies_what_exists_and_is_not_ignored():
    lines = (EXAMPLE / "Dockerfile").read_text().splitlines()
    copies = [shlex.split(line)[1:-1] for line in lines if re.match("COPY (?!--from)", line)]
    sources = {source for copy in copies for source in copy}
    allowed = re.findall(r"^!(.+)", (EXAMPLE / "Dockerfile.dockerignore").read_text(), re.M)
    assert sources == set(allowed)
    assert all(list(CHECKOUT.glob(source)) for source in sources)
