#!/usr/bin/python3
"""cri.py KUBELET_CONFIG RESTARTING_POD LOGGING_PODS

Records the runtime's raw CRI answers over the life of a pod, then real container log files.
"""

import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path
from subprocess import check_call, check_output

import grpc
import yaml

sys.path.insert(0, "/lab/bin")
from labnode import get, pods, save, wait

config_file, restarting_file, logging_file = sys.argv[1:]
restarting = yaml.safe_load(Path(restarting_file).read_text())["metadata"]["name"]
check_call(["start-kubelet", config_file, "--vmodule=generic=4"])
channel = grpc.insecure_channel("unix:///run/containerd/containerd.sock")
kubelet = int(check_output(["systemctl", "show", "--value", "-p", "MainPID", "kubelet"]))


def call(method, item_id=b""):
    """The serialized answer. Each request used here is empty or has an id as its field 1."""
    service = "ImageService" if "Image" in method else "RuntimeService"
    request = item_id and bytes([10, len(item_id)]) + item_id
    return channel.unary_unary(f"/runtime.v1.{service}/{method}")(request, timeout=60)


def ids_in(answer):
    """A list answer repeats field 1, and each item begins with its 64-character id."""
    at = 0
    while at < len(answer):
        size = shift = 0
        while True:
            at += 1
            size, shift = size | (answer[at] & 127) << shift, shift + 7
            if answer[at] < 128:
                break
        yield answer[at + 3 : at + 67]
        at += 1 + size


def stage(name, *more):
    print(name)
    folder = f"/out/stages/{name}"
    for listing, status in (
        ("ListPodSandbox", "PodSandboxStatus"),
        ("ListContainers", "ContainerStatus"),
    ):
        answer = call(listing)
        save(f"{folder}/{listing}.pb", answer)
        for item_id in ids_in(answer):
            save(f"{folder}/{status}.{item_id[:12].decode()}.pb", call(status, item_id))
    for method in "ListContainerStats", "ImageFsInfo", *more:
        save(f"{folder}/{method}.pb", call(method))


def container():
    return pods()[f"{restarting}-lab"]["status"]["containerStatuses"][0]


def settled_stage(name, condition, *more):
    wait(name, condition)
    save(f"/out/stages/{name}/pods.json", json.loads(get("/pods")))
    stage(name, *more)


def running(restarts):
    return lambda: (
        (status := container())["restartCount"] == restarts and "running" in status["state"]
    )


def exit_container():
    Path("/run/control/exit").touch()


def sandbox_pid():
    tasks = Path("/run/containerd/io.containerd.runtime.v2.task/k8s.io")
    return int((tasks / next(ids_in(call("ListPodSandbox"))).decode() / "init.pid").read_text())


settled_stage("0-empty", lambda: True, "Version", "Status", "ListImages")
check_call(["add-pods", restarting_file])
time.sleep(12)
settled_stage("1-running", running(0), "ListPodSandboxStats")

# The first restart is immediate, so the kubelet is held while the exit is recorded.
os.kill(kubelet, signal.SIGSTOP)
exit_container()
time.sleep(8)
stage("2-exited")
os.kill(kubelet, signal.SIGCONT)
settled_stage("3-restarted", running(1))
exit_container()
settled_stage("4-exited-again", lambda: "running" not in container()["state"])
settled_stage("5-restarted-again", running(2))
os.kill(sandbox_pid(), signal.SIGKILL)
settled_stage("6-new-sandbox", running(3))
exit_container()
settled_stage("7-backing-off", lambda: "waiting" in container()["state"])
os.remove(f"/etc/kubernetes/manifests/{restarting}.yaml")
settled_stage("8-removed", lambda: not call("ListPodSandbox"))

check_call(["add-pods", logging_file])
time.sleep(60)
settled_stage("9-other-endings", lambda: True)
shutil.copytree("/var/log/pods", "/out/logs/pods")
queries = {
    "all": "",
    "timestamps": "timestamps=true",
    "tail-2": "tailLines=2",
    "limit-50": "limitBytes=50",
}
for name, pod in pods().items():
    for spec in pod["spec"]["containers"]:
        url = f"https://127.0.0.1:10250/containerLogs/default/{name}/{spec['name']}"
        for label, query in queries.items():
            text = check_output(["curl", "-ksS", f"{url}?{query}"])
            save(f"/out/logs/served/{name}.{spec['name']}.{label}.txt", text)
check_call(["record-node", "/out"])
