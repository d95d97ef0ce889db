"""examples/operator under its own service account, and `nodekit.events`, on a real API server."""

import json
import os
import signal
import ssl
import subprocess
import sys
import time
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import labnode
import pytest
import yaml

from nodekit import events

EXAMPLE = Path("/lab/copy/site/examples/operator")
SERVER = "https://127.0.0.1:6443"
AUDIT, LOG = Path("/var/log/audit.log"), Path("/var/log/operator.log")
NAME = "nodekit-operator"
USER = f"system:serviceaccount:{NAME}:{NAME}"
PREFIX = "nodekit.example.com/"
PODS = "/api/v1/namespaces/default/pods"
RBAC = "/apis/rbac.authorization.k8s.io/v1"
COLLECTIONS = {
    "Namespace": "/api/v1/namespaces",
    "ServiceAccount": f"/api/v1/namespaces/{NAME}/serviceaccounts",
    "ClusterRole": f"{RBAC}/clusterroles",
    "ClusterRoleBinding": f"{RBAC}/clusterrolebindings",
    "Deployment": f"/apis/apps/v1/namespaces/{NAME}/deployments",
}
UNVERIFIED = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # The lab's certificate names no address.
UNVERIFIED.check_hostname, UNVERIFIED.verify_mode = False, ssl.CERT_NONE


def call(method, path, body=None, *, token="lab", patch_type="strategic-merge-patch"):
    content = f"application/{patch_type}+json" if method == "PATCH" else "application/json"
    headers = {"Authorization": f"Bearer {token}", "Content-Type": content}
    data = None if body is None else json.dumps(body).encode()
    request = Request(SERVER + path, data, headers, method=method)
    try:
        with urlopen(request, context=UNVERIFIED, timeout=120) as response:
            return json.load(response)
    except HTTPError as error:
        error.add_note(error.read().decode())
        raise


def status_of(*arguments, **options):
    try:
        call(*arguments, **options)
    except HTTPError as error:
        return error.code
    return 200


def wait(what, condition):
    deadline = time.monotonic() + 240
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up on {what}\n{LOG.read_text()[-3000:]}"
        time.sleep(0.5)
    return result


def sized(name, cpu, memory="64Mi", **fields):
    limits = {"cpu": cpu, "memory": memory}
    return {"name": name, "image": "none", "resources": {"limits": limits}, **fields}


def asking(name, **requests):
    return {"name": name, "image": "none", "resources": {"requests": requests}}


def create(name, *containers, metadata=None, **spec):
    metadata = {"name": name, **(metadata or {})}
    return call("POST", PODS, {"metadata": metadata, "spec": {"containers": containers, **spec}})


def ours(name):
    annotations = call("GET", f"{PODS}/{name}")["metadata"].get("annotations", {})
    return {k.removeprefix(PREFIX): v for k, v in annotations.items() if k.startswith(PREFIX)}


def annotated(name):
    return wait(f"annotations on {name}", lambda: ours(name))


def counts(annotations):
    containers = json.loads(annotations["exclusive-cpus"])
    return {name: (each["count"], each["code"]) for name, each in containers.items()}


def requests_made():
    """What the server's audit log has of the operator. The last line may be half written."""
    return [json.loads(line) for line in AUDIT.read_text().split("\n")[:-1]]


def patches_of(name):
    made = (each for each in requests_made() if each["verb"] == "patch")
    return [each["responseStatus"]["code"] for each in made if each["objectRef"]["name"] == name]


def settle():
    """Wait until the operator has seen all that happened so far, and has had time to repeat."""
    name = f"marker-{time.monotonic_ns()}"
    create(name, asking("app"))
    annotated(name)
    time.sleep(5)


@pytest.fixture(scope="module")
def server():
    rules = [{"level": "Metadata", "users": [USER]}]
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"]}
    labnode.save("/run/audit.json", policy | {"rules": rules})
    audit = ["--audit-policy-file=/run/audit.json", f"--audit-log-path={AUDIT}"]
    subprocess.run(["start-apiserver", "--authorization-mode=RBAC", *audit], check=True)


@pytest.fixture(scope="module")
def installed(server):
    files = (EXAMPLE / name for name in ("rbac.yaml", "deployment.yaml"))
    return {
        each["kind"]: call("POST", COLLECTIONS[each["kind"]] + "?fieldValidation=Strict", each)
        for file in files
        for each in yaml.safe_load_all(file.read_text())
    }


@pytest.fixture(scope="module")
def token(installed):
    account = installed["Deployment"]["spec"]["template"]["spec"]["serviceAccountName"]
    path = f"{COLLECTIONS['ServiceAccount']}/{account}/token"
    return call("POST", path, {"spec": {}})["status"]["token"]


@pytest.fixture(scope="module")
def start(installed, token):
    """Start the operator with the Deployment's user and arguments, and wait for its probe."""
    config = yaml.safe_load(Path("/etc/kubernetes/kubeconfig").read_text())
    config["users"][0]["user"]["token"] = token
    labnode.save("/run/operator.kubeconfig", config)
    spec = installed["Deployment"]["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    probe = f"http://127.0.0.1:{container['ports'][0]['containerPort']}"
    probe += container["livenessProbe"]["httpGet"]["path"]
    started = []

    def is_live():
        assert started[-1].poll() is None, LOG.read_text()
        return subprocess.run(["curl", "-sf", probe], capture_output=True).returncode == 0

    def run():
        with LOG.open("a") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "kopf", "run", EXAMPLE / "annotator.py", *container["args"]],
                env=os.environ | {"KUBECONFIG": "/run/operator.kubeconfig"},
                user=spec["securityContext"]["runAsUser"],
                cwd="/",
                stdout=log,
                stderr=log,
            )
        started.append(process)
        wait("the liveness probe", is_live)
        return process

    yield run
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def operator(start):
    create("earlier", asking("app", cpu="1"))
    return start()


def test_the_manifests_are_accepted_and_the_pod_is_restricted(installed):
    assert installed.keys() == COLLECTIONS.keys()
    spec = installed["Deployment"]["spec"]["template"]["spec"]
    path = f"/api/v1/namespaces/{NAME}/pods?dryRun=All"
    call("POST", path, {"metadata": {"name": "own"}, "spec": spec})
    lax = {"metadata": {"name": "lax"}, "spec": {"containers": [asking("app")]}}
    assert status_of("POST", path, lax) == 403


def test_the_role_allows_little(token):
    assert status_of("GET", PODS, token=token) == 200
    assert status_of("GET", "/api/v1/nodes", token=token) == 403
    assert status_of("DELETE", f"{PODS}/absent", token=token) == 403
    AUDIT.write_text("")  # From here on it holds only the operator's requests.


def test_a_pod_from_before_the_start_is_annotated(operator):
    assert annotated("earlier")["requests"] == '{"cpu": "1"}'


SHARED = (0, "not-guaranteed")
CASES = {
    "guaranteed": (
        {"containers": [sized("app", "2"), sized("metrics", "500m")]},
        ("Guaranteed", {"cpu": "2500m", "memory": "128Mi"}),
        {"app": (2, "exclusive"), "metrics": (0, "fractional-request")},
    ),
    "burstable": (
        {"containers": [asking("app", cpu="2")]},
        ("Burstable", {"cpu": "2"}),
        {"app": SHARED},
    ),
    "besteffort": ({"containers": [asking("app")]}, ("BestEffort", {}), {"app": SHARED}),
    "sidecar": (
        {
            "initContainers": [sized("proxy", "1", restartPolicy="Always"), sized("setup", "4")],
            "containers": [sized("app", "2", "128Mi")],
        },
        ("Guaranteed", {"cpu": "5", "memory": "192Mi"}),
        {"proxy": (1, "exclusive"), "setup": (4, "exclusive"), "app": (2, "exclusive")},
    ),
    "loose-sidecar": (
        {
            "initContainers": [asking("proxy", cpu="100m") | {"restartPolicy": "Always"}],
            "containers": [sized("app", "2")],
        },
        ("Burstable", {"cpu": "2100m", "memory": "64Mi"}),
        {"proxy": SHARED, "app": SHARED},
    ),
    "pod-level": (
        {"resources": {"limits": {"cpu": "2", "memory": "1Gi"}}, "containers": [asking("app")]},
        ("Guaranteed", {"cpu": "2", "memory": "1Gi"}),
        {"app": (0, "pod-level-resources")},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_new_pod_is_annotated(operator, name):
    spec, (qos_class, requests), containers = CASES[name]
    created = call("POST", PODS, {"metadata": {"name": name}, "spec": spec})
    annotations = annotated(name)
    assert annotations["qos-class"] == created["status"]["qosClass"] == qos_class
    # nodekit defers to the status, and its reason would say so had it computed another class.
    assert "status.qosClass" not in annotations["qos-reason"]
    assert (json.loads(annotations["requests"]), counts(annotations)) == (requests, containers)


def resize(name, cpu):
    resources = {"requests": {"cpu": cpu}, "limits": {"cpu": cpu}}
    change = {"spec": {"containers": [{"name": "app", "resources": resources}]}}
    call("PATCH", f"{PODS}/{name}/resize", change)
    wait("the new request", lambda: json.loads(ours(name)["requests"])["cpu"] == cpu)
    return ours(name)


def allocate(name, cpu):
    """Report what a kubelet would."""
    status = {"name": "app", "allocatedResources": {"cpu": cpu, "memory": "64Mi"}}
    call("PATCH", f"{PODS}/{name}/status", {"status": {"containerStatuses": [status]}})


def test_it_follows_a_resize(operator):
    create("resized", sized("app", "500m"))
    assert counts(annotated("resized")) == {"app": (0, "fractional-request")}
    assert counts(resize("resized", "2")) == {"app": (2, "exclusive")}

    allocate("resized", "2")
    waiting = resize("resized", "3")
    assert (waiting["resizing"], counts(waiting)) == ("true", {"app": (2, "exclusive")})
    allocate("resized", "3")
    wait("the end of the resize", lambda: "resizing" not in ours("resized"))
    assert counts(ours("resized")) == {"app": (3, "exclusive")}


def test_it_restores_its_annotations_and_leaves_others(operator):
    create("edited", asking("app"), metadata={"annotations": {"team": "shop"}})
    before = annotated("edited")
    edits = {f"{PREFIX}qos-class": "Guaranteed", f"{PREFIX}requests": None, f"{PREFIX}error": "old"}
    call("PATCH", f"{PODS}/edited", {"metadata": {"annotations": edits}})
    wait("the repair", lambda: ours("edited") == before)
    assert call("GET", f"{PODS}/edited")["metadata"]["annotations"]["team"] == "shop"


def test_an_unreadable_pod_is_marked_once(operator):
    create("unreadable", asking("app", memory="100E"))
    annotations = annotated("unreadable")
    assert list(annotations) == ["error"]
    assert "spec.containers[0].resources.requests.memory" in annotations["error"]
    call("PATCH", f"{PODS}/unreadable", {"metadata": {"labels": {"touched": "yes"}}})
    settle()
    assert patches_of("unreadable") == [200]
    assert LOG.read_text().count("cannot read this pod") == 1


def test_each_pod_got_one_patch_and_nothing_of_kopfs(operator):
    assert {name: patches_of(name) for name in CASES} == {name: [200] for name in CASES}
    for pod in call("GET", PODS)["items"]:
        metadata = pod["metadata"]
        assert "finalizers" not in metadata
        assert {key for key in metadata["annotations"] if not key.startswith(PREFIX)} <= {"team"}


def test_deletion_is_not_held_up(operator):
    create("doomed", asking("app"))
    annotated("doomed")
    call("DELETE", f"{PODS}/doomed")
    assert status_of("GET", f"{PODS}/doomed") == 404


def test_it_needs_all_of_its_role_and_no_more(operator, installed):
    made = requests_made()
    assert [each["requestURI"] for each in made if each["responseStatus"]["code"] >= 400] == []
    used = {(each["objectRef"]["resource"], each["verb"]) for each in made if "objectRef" in each}
    rules = installed["ClusterRole"]["rules"]
    assert used == {
        (r, verb) for rule in rules for r in rule["resources"] for verb in rule["verbs"]
    }
    assert "ERROR" not in LOG.read_text()


def test_a_refused_patch_is_not_repeated(operator):
    create("full", asking("app"), metadata={"annotations": {"a": "x" * ((256 << 10) - 1)}})
    wait("the refusal", lambda: patches_of("full"))
    settle()
    assert patches_of("full") == [422]


def test_it_stops_on_sigterm_and_a_restart_patches_nothing(operator, start):
    operator.send_signal(signal.SIGTERM)
    assert operator.wait(60) == 0
    start()
    settle()
    assert {name: patches_of(name) for name in CASES} == {name: [200] for name in CASES}


@pytest.mark.parametrize("patch_type", ["strategic-merge-patch", "merge-patch"])
def test_the_server_accepts_the_writes_of_an_event_recorder(server, patch_type):
    def path(write):
        return f"/api/v1/namespaces/{write.namespace}/events"

    def sink(write):
        last[write.name] = write
        if write.verb == "patch":
            target = f"{path(write)}/{write.name}?fieldValidation=Strict"
            code = status_of("PATCH", target, write.patch, patch_type=patch_type)
            outcomes.append(code)
            if code != 404:
                return
        call("POST", f"{path(write)}?fieldValidation=Strict", write.body)

    def record(subject, message):
        annotations = {"starved_resource": "memory", "Example.com/A": "b"}
        notice = events.Notice(
            subject=subject,
            type="Warning",
            reason="OutOfexample.com/gpu",
            message=message,
            annotations=annotations,
        )
        write = recorder.record(notice).write
        sink(write)
        return write

    last, outcomes = {}, []
    recorder = events.Recorder(component="my-agent", node_name="lab")
    pod = events.Subject.pod(create(f"web-{patch_type}", asking("app")), container="app")
    odd_names = ("system:Node", "a" * 253, "..", "%2F/é\udcff")
    subjects = [pod, events.Subject.node("lab")]
    subjects += (events.Subject(kind="ClusterRole", name=name) for name in odd_names)
    for subject in subjects:
        for message in ("", "a\x00\x1b\n\udcff", "é" * 9000, "twice", "twice"):
            record(subject, message)
    assert (len(last), outcomes) == (4 * len(subjects), [200] * len(subjects))
    combined = [record(pod, f"different {number}") for number in range(10)][-1]
    assert combined.verb == "patch"
    assert set(outcomes) == {200}

    # The server forgets events, and the next repeat then has to bring the whole of one back.
    forgotten = record(subjects[1], "twice")
    call("DELETE", f"{path(forgotten)}/{forgotten.name}")
    assert (record(subjects[1], "twice").count, outcomes[-1]) == (4, 404)

    for write in last.values():
        stored = call("GET", f"{path(write)}/{write.name}")
        assert (stored["count"], stored.get("message", "")) == (write.count, write.notice.message)
