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
from concurrent.futures import ThreadPoolExecutor, wait
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme
import yaml

from nodekit import Host, ParseError, gc
from nodekit.testing import FakeClock, FakeHost, FakeRuntime, pod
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
    names = ("agent", "endpoints", "pod_source", "tasks")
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
            if server.drip:
                with contextlib.suppress(OSError):
                    self.wfile.write(server.drip)
                    while server.drip:
                        self.wfile.write(b" ")
                        time.sleep(0.01)
                return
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
        server.drip = None
        server.answering.set()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.drip = None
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
    [item] = (each for each in items if each["name"] == "restarts-lab")
    return item["status"].get("containerStatuses", [{}])[0]


@pytest.fixture
def make(example, runtime, pods):
    """Give an agent whose tasks the test runs, on a fake clock, with a real server."""
    with contextlib.ExitStack() as cleanup:

        def make(location=pods.url):
            source = example.pod_source.PodSource(location)
            clock = FakeClock()
            agent = example.agent.Agent(source, host=Host(runtime.root), clock=clock)
            agent.clock = clock
            cleanup.enter_context(agent.runtime)
            server = cleanup.enter_context(example.endpoints.Server(agent, "127.0.0.1", 0))
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            cleanup.callback(server.shutdown)
            agent.get = lambda path: get(server.server_address[1], path)
            agent.run_all = lambda: [agent.tasks.run(task) for task in example.agent.TASKS]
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
            command = [sys.executable, EXAMPLE / "main.py", *options]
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
    command = [sys.executable, EXAMPLE / "main.py", "--root", tmp_path, *options]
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
        agent.tasks.run(task)
    code, body = agent.get("/healthz")
    assert (code, body["checks"]["alive"]["problems"]) == (503, ["the task pods is stuck"])
    assert agent.tasks.run("pods") == []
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
    assert agent.failing() == {"pods", "gc", "doctor"}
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
    for item in pods.body["items"]:
        item["metadata"].pop("annotations", None)  # A static pod is never evicted.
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


def test_a_malformed_configuration_is_served_with_no_excerpt(make, runtime):
    runtime.config.write_text("staticPodURLHeader: hunter2: x\n")
    agent = make()
    agent.run_all()
    assert agent.failing() == {"config", "doctor"}
    assert "line 1: syntax" in agent.checks()["config"][0]
    assert "hunter2" not in str(agent.get("/healthz"))


def test_memory_that_cannot_be_read_fails_eviction_and_a_disk_is_noted(make, runtime):
    agent = make()
    shutil.rmtree(runtime.root / "var/lib/kubelet")
    agent.tasks.run("eviction")
    assert agent.checks()["eviction"] == []
    assert any(re.fullmatch("nodefs.*: not observed", note) for note in agent.notes["eviction"])
    (runtime.root / "proc/meminfo").unlink()
    agent.tasks.run("eviction")
    assert re.fullmatch("memory.available.*: not observed", agent.checks()["eviction"][0])


def test_the_daemonsets_mounts_show_all_the_memory_signals(example, pods, runtime, tmp_path):
    *_, daemonset = yaml.safe_load_all((EXAMPLE / "daemonset.yaml").read_text())
    for volume in daemonset["spec"]["template"]["spec"]["volumes"]:
        path = volume.get("hostPath", {}).get("path", "/absent")[1:]
        if (runtime.root / path).exists():
            (tmp_path / "seen" / path).parent.mkdir(parents=True, exist_ok=True)
            (runtime.root / path).rename(tmp_path / "seen" / path)
    source = example.pod_source.PodSource(pods.url)
    agent = example.agent.Agent(source, host=Host(tmp_path / "seen"), runtime=FakeRuntime())
    assert agent.tasks.run("eviction") == ["eviction: ok"]
    assert "memory_headroom_bytes" in agent.figures


def spoil_a_limit(root):
    """Give one pod's cgroup a memory limit that its spec does not, and return the pod's UID."""
    cgroup = min(root.glob("sys/fs/cgroup/kubepods/pod*"))
    (cgroup / "memory.max").write_text("4096\n")
    return cgroup.name.removeprefix("pod")


def test_a_failed_listing_leaves_doctors_findings_standing(make, pods, runtime):
    spoil_a_limit(runtime.root)
    agent = make()
    agent.run_all()
    [finding] = agent.checks()["doctor"]
    pods.code = 403
    for _ in range(2):
        agent.run_all()
        error, kept = agent.checks()["doctor"]
        assert ("answered 403" in error, kept) == (True, finding)
    assert "nodekit_doctor_findings 1.0" in agent.get("/metrics")[1]


def test_unreadable_pods_are_named_and_not_taken_for_deleted(make, pods, runtime):
    runtime.stage = "2-exited"
    spoilt, agent = spoil_a_limit(runtime.root), make()
    agent.run_all()
    [finding] = agent.checks()["doctor"]
    pods.body = json.loads(json.dumps(pods.body))
    others = [item for item in pods.body["items"] if item["metadata"]["uid"] != spoilt]
    for item in others:
        item["spec"]["containers"][0]["resources"] = {"requests": {"memory": "1e30"}}
    agent.run_all()
    assert agent.failing() == {"pods", "doctor"}
    for item, problem in zip(others, agent.checks()["pods"], strict=True):
        assert f"/{item['metadata']['name']}': spec.containers[0].resources" in problem
    assert [each["uid"] for each in agent.pod_statuses()] == [spoilt]
    assert agent.checks()["doctor"] == [finding]
    assert "nodekit_gc_removable 0.0" in agent.get("/metrics")[1]


@pytest.mark.parametrize("start", [b"HTTP/1.0 200 OK\r\nA:", b"HTTP/1.0 200 OK\r\n\r\n"])
@pytest.mark.parametrize("is_tls", [False, True])
def test_an_answer_that_drips_is_cut_off(example, api, pods, tmp_path, monkeypatch, start, is_tls):
    monkeypatch.setattr(example.pod_source, "TIMEOUT_SECONDS", 0.5)
    api.drip = pods.drip = start
    source = example.pod_source.PodSource(None if is_tls else pods.url, node="n", account=tmp_path)
    with pytest.raises(TimeoutError):
        source.read()


def test_a_late_task_fails_its_own_check_long_before_liveness(make):
    agent = make()
    agent.run_all()
    agent.clock.sleep(100)
    assert agent.failing() == {"runtime"}
    agent.clock.sleep(1)
    assert agent.failing() == {"runtime", "eviction"}
    late = {"ok": False, "problems": ["no pass has ended for 101s"]}
    assert agent.get("/healthz/eviction") == (503, late)
    agent.run_all()
    assert agent.failing() == set()


@pytest.mark.parametrize("origin", ["file", "item", "pod"])
def test_a_fault_is_served_with_its_place_and_no_excerpt(make, example, pods, tmp_path, origin):
    agent, place = make(), "spec.priority: "
    secret = {"spec": {"containers": [{"name": "app"}], "priority": "hunter2"}}
    pods.body = {"items": [secret if origin == "item" else RESTARTS | secret]}
    if origin == "file":
        (tmp_path / "pod.yaml").write_text("kind: Pod\nvalue: hunter2: x\n")
        agent, place = make(str(tmp_path / "pod.yaml")), "pod.yaml: line 2: syntax"
    agent.run_all()
    body = agent.get("/healthz")[1]
    assert place in body["checks"]["pods"]["problems"][0]
    assert "hunter2" not in str(body)


def test_the_first_eviction_pass_waits_for_the_first_pods(
    make, example, runtime, pods, monkeypatch
):
    with runtime.config.open("a") as file:
        file.write("evictionHard: {memory.available: 99%}\n")
    for item in pods.body["items"]:
        item["metadata"].pop("annotations", None)
    monkeypatch.setattr(example.agent, "FIRST_LIST_SECONDS", 0)
    assert "MemoryPressure" in make().tasks.run("eviction")[0]  # Even if they never come.

    monkeypatch.setattr(example.agent, "FIRST_LIST_SECONDS", PATIENCE)
    agent = make()
    with ThreadPoolExecutor() as threads:
        first = threads.submit(agent.tasks.run, "eviction")
        wait([first], timeout=0.3)
        agent.tasks.run("pods")
        assert "would evict default/" in first.result()[0]


def test_it_runs_on_the_testing_kit(example, pods, tmp_path):
    runtime, host = FakeRuntime(), FakeHost(tmp_path / "host")
    clock, pods.body = runtime.clock, {"items": [pod("web")]}
    source = example.pod_source.PodSource(pods.url)
    agent = example.agent.Agent(
        source, host=host, runtime=runtime, clock=clock, wall_clock=clock.wall_time
    )
    for _ in range(3):
        runtime.exit_container(runtime.start_container("web"))
    runtime.start_container("web")
    until(lambda: [agent.tasks.run("runtime")] and not agent.checks()["pleg"])
    agent.tasks.run("pods")
    [web] = agent.pod_statuses()
    assert web["status"]["phase"] == "Running"
    assert {c["lastTransitionTime"] for c in web["status"]["conditions"]} == {
        "2025-01-01T00:00:00Z"
    }
    agent.collector.settings = gc.Settings(container_min_age="1m")
    for removable in (False, True):
        agent.tasks.run("gc")
        assert any("remove container" in note for note in agent.notes["gc"]) == removable
        clock.sleep("2m")


def test_the_api_server_is_asked_for_one_node_with_the_latest_token(example, api, tmp_path):
    source = example.pod_source.PodSource(None, node="a&b", account=tmp_path)
    first = source.read().pods
    (tmp_path / "token").write_text("second")
    assert list(map(id, source.read().pods)) == list(map(id, first))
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
    assert [each.pod.name for each in source.read().pods] == ["restarts-lab"]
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
    assert lines[-1].endswith('"/opt/agent/main.py"]')
