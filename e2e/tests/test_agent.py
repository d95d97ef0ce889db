"""The example agent as the DaemonSet's own pod, under a real kubelet and API server with RBAC.

The lab has no controller manager and builds no image. So the pod is made from the template, and
takes Python from the guest. Its user, host mounts, arguments and probes are the manifest's.
"""

import copy
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import labnode
import node
import pytest
import yaml

from nodekit.runtime import CRIClient

SITE = Path(__file__).parents[1]
OBJECTS = list(yaml.safe_load_all((SITE / "examples/agent/daemonset.yaml").read_text()))
NAMESPACE = "nodekit-agent"
NODE_IP = "10.88.0.1"  # The guest's own end of the pods' bridge.
CONFIG = Path("/var/lib/kubelet/config.yaml")


def create(document):
    group, kind = document["apiVersion"], document["kind"].lower()
    path = f"/apis/{group}" if "/" in group else "/api/v1"
    if namespace := document["metadata"].get("namespace"):
        path += f"/namespaces/{namespace}"
    path += f"/{kind[:-1]}ies" if kind.endswith("y") else f"/{kind}s"
    labnode.save("/run/object.json", document)
    command = ["api", f"{path}?fieldValidation=Strict", "/run/object.json"]
    return json.loads(subprocess.run(command, capture_output=True).stdout)


def run_edited(command, edits):
    script = Path(shutil.which(command)).read_text()
    for old, new in edits.items():
        assert old in script
        script = script.replace(old, new)
    subprocess.run(["bash", "-c", script], check=True)


def agent_pod():
    template = copy.deepcopy(OBJECTS[-1]["spec"]["template"])
    spec, [container] = template["spec"], template["spec"]["containers"]
    container["image"] = "localhost/busybox:lab"
    container["command"] = ["/usr/bin/python3", "/site/examples/agent/main.py"]
    # There is no kube-proxy to serve the API's usual address.
    variables = {"KUBERNETES_SERVICE_HOST": NODE_IP, "KUBERNETES_SERVICE_PORT": "6443"}
    container["env"] += [
        {"name": name, "value": value}
        for name, value in {**variables, "PYTHONPATH": "/site"}.items()
    ]
    for inside, path in {
        "usr": "/usr",
        "lib": "/usr/lib",
        "lib64": "/usr/lib64",
        "site": SITE,
    }.items():
        spec["volumes"].append({"name": inside, "hostPath": {"path": str(path)}})
        container["volumeMounts"].append(
            {"name": inside, "mountPath": f"/{inside}", "readOnly": True}
        )
    # What the ServiceAccount admission plugin adds in a cluster.
    sources = [{"serviceAccountToken": {"path": "token"}}, {"configMap": {"name": "ca"}}]
    spec["volumes"].append({"name": "account", "projected": {"sources": sources}})
    account = "/var/run/secrets/kubernetes.io/serviceaccount"
    container["volumeMounts"].append({"name": "account", "mountPath": account, "readOnly": True})
    metadata = {**template["metadata"], "name": "agent", "namespace": NAMESPACE}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": spec | {"nodeName": "lab"},
    }


def own_status():
    return labnode.pods().get("agent", {}).get("status", {})


def own_log():
    return "".join(path.read_text() for path in Path("/var/log/pods").glob("*_agent_*/*/*.log"))


def wait(what, condition, seconds=180):
    try:
        return labnode.wait(what, condition, seconds=seconds, every=2)
    except SystemExit:
        pytest.fail(f"gave up waiting for {what}\n{own_status()}\n{own_log()}")


@pytest.fixture(scope="module")
def created():
    edits = {
        "/CN=lab": f"/CN=lab -addext subjectAltName=IP:{NODE_IP}",
        "--bind-address=127.0.0.1": "--bind-address=0.0.0.0 --authorization-mode=RBAC",
    }
    run_edited("start-apiserver", edits)
    return [create(each) for each in OBJECTS]


@pytest.fixture(scope="module")
def get(created):
    # The lab's usual kubelet, started again with all its settings where kubeadm keeps them.
    subprocess.run(["start-containerd"], check=True)
    CONFIG.parent.mkdir(parents=True, exist_ok=True)
    own = "cpuManagerPolicy: static\nreservedSystemCPUs: '0'\n"
    edits = {
        "cat >$etc/kubelet.d/lab.conf <<YAML\n$header\n": f"cat >{CONFIG} <<YAML\n$header\n{own}",
        "--config=$etc/kubelet.yaml --config-dir=$etc/kubelet.d": f"--config={CONFIG}",
    }
    run_edited("start-kubelet", edits)
    subprocess.run(["chmod", "-R", "a+rX", SITE], check=True)
    ca = {"ca.crt": Path("/etc/kubernetes/api.crt").read_text()}
    metadata = {"name": "ca", "namespace": NAMESPACE}
    create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": ca})
    node.add_pods(node.pod("phoenix", command="sleep 7009", limits={"memory": "64Mi"}))
    assert (answer := create(agent_pod()))["kind"] == "Pod", answer

    def is_ready():
        [container] = own_status().get("containerStatuses") or [{}]
        assert not container.get("restartCount"), f"{container}\n{own_log()}"
        return container.get("ready")

    wait("the kubelet's probes to pass", is_ready, seconds=300)
    address = own_status()["podIP"]

    def get(path):
        try:
            with urlopen(f"http://{address}:9750{path}", timeout=60) as response:
                return response.status, response.read().decode()
        except HTTPError as error:
            return error.code, error.read().decode()

    return get


def phoenix(get):
    pods = {pod["name"]: pod["status"] for pod in json.loads(get("/pods")[1])["items"]}
    return pods.get("phoenix-lab", {}).get("containerStatuses", [{}])[0]


def agent_pid():
    return int(subprocess.check_output(["pgrep", "-u", "65532", "-f", "agent/main.py"]))


def test_the_api_server_accepts_the_manifest_strictly(created):
    assert [each["kind"] for each in created] == [each["kind"] for each in OBJECTS], created
    misspelt = copy.deepcopy(OBJECTS[-1])
    misspelt["spec"]["template"]["spec"]["hostPid"] = True
    assert "unknown field" in create(misspelt)["message"]


def test_the_account_may_list_pods_and_little_else(created):
    def may(verb, resource):
        user = f"system:serviceaccount:{NAMESPACE}:nodekit-agent"
        spec = {"user": user, "resourceAttributes": {"verb": verb, "resource": resource}}
        review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview"}
        return create({**review, "metadata": {}, "spec": spec})["status"]["allowed"]

    asked = [("list", "pods"), ("delete", "pods"), ("list", "secrets"), ("get", "nodes")]
    assert [each for each in asked if may(*each)] == [("list", "pods")]


def test_every_check_passes_with_only_the_daemonsets_mounts(get):
    def health():
        return json.loads(get("/healthz")[1])

    wait("a pass of each task", lambda: "not checked yet" not in get("/healthz")[1])
    print(json.dumps(health(), indent=1))
    assert {name: c["problems"] for name, c in health()["checks"].items() if not c["ok"]} == {}
    assert health()["notes"]["config"] == []
    assert not any("disk" in note for note in health()["notes"]["gc"] if "% full" not in note)
    assert "nodekit_memory_headroom_bytes" in get("/metrics")[1]
    assert "nodekit_doctor_containers 0.0" not in get("/metrics")[1]

    seen = Path(f"/proc/{agent_pid()}/root/host/var/lib/kubelet")
    assert os.listdir(seen) == ["config.yaml"]
    assert os.statvfs(seen).f_blocks == os.statvfs(CONFIG.parent).f_blocks


def test_it_carries_on_through_a_restart_of_containerd(get):
    pid = agent_pid()
    wait("the static pod's status", lambda: "running" in phoenix(get).get("state", {}))
    subprocess.run(["systemctl", "stop", "containerd"], check=True)
    wait("the runtime's check to fail", lambda: get("/healthz/runtime")[0] == 503)
    assert get("/healthz")[0] == 200
    assert "running" in phoenix(get)["state"]

    os.kill(node.pid_of("sleep 7009"), signal.SIGKILL)
    subprocess.run(["systemctl", "start", "containerd"], check=True)
    wait("the runtime's check to pass", lambda: get("/healthz/runtime")[0] == 200)
    wait("the restart", lambda: phoenix(get)["restartCount"] and "running" in phoenix(get)["state"])
    assert phoenix(get)["lastState"]["terminated"]["exitCode"] == 137
    assert agent_pid() == pid


def test_containerd_lists_one_pod_as_it_does_all(get):
    node.stop_kubelet()  # So that nothing changes between the calls.
    with CRIClient() as runtime:
        pods = runtime.list_pods()
        assert len(pods) == 2
        assert [runtime.list_pod(pod.uid) for pod in pods] == pods
        assert runtime.list_pod("no-such-pod") is None


def test_it_exits_with_0_when_the_runtime_stops_it(get):
    node.stop_kubelet()  # It would start the container again.
    with CRIClient() as runtime:
        [container] = next(pod for pod in runtime.list_pods() if pod.name == "agent").containers
        runtime.stop_container(container.id, grace_period="10s")
        assert runtime.container_status(container.id).exit_code == 0
    print(own_log())
