"""`explain` against the kubelet's own rejections and preemptions, which no recording holds."""

import json
import subprocess

import node

from nodekit import manifests
from nodekit.node import Node, explain

CRITICAL = {"priorityClassName": "system-cluster-critical"}
PODS = [
    node.pod("guaranteed", limits={"cpu": "500m", "memory": "64Mi"}),
    node.pod("small", requests={"cpu": "200m"}),
    node.pod("medium", requests={"cpu": "500m"}),
    node.pod("large", requests={"cpu": "700m"}),
    node.pod("no-cpu-left", requests={"cpu": "200m"}),
    node.pod("no-memory-left", requests={"memory": "1Ti"}),
    node.pod("no-disk-left", requests={"ephemeral-storage": "1Ti"}),
    node.pod("no-huge-pages", limits={"hugepages-2Mi": "2Mi", "memory": "32Mi"}),
    node.pod("critical", requests={"cpu": "550m"}, **CRITICAL),
    node.pod("hopeless", requests={"cpu": "5"}, **CRITICAL),
    node.pod("last-slot"),
    node.pod("no-slot-left"),
]


def test_each_pod_ends_as_predicted():
    config = node.configure(maxPods=5)
    predicted = explain(manifests.loads(json.dumps(PODS)), Node.from_host(config=config))
    subprocess.run(["start-apiserver"], check=True, capture_output=True)
    assert node.kubelet_starts()

    for pod in PODS:
        node.add_pods(pod | {"spec": pod["spec"] | {"nodeName": "lab"}})
    served = json.loads(subprocess.check_output(["api", "/api/v1/pods"]))["items"]
    observed = {
        p["metadata"]["name"]: (p["status"].get("reason"), p["status"].get("message"))
        for p in served
    }
    print(json.dumps(observed, indent=1))
    assert observed == {outcome.pod.name: _status(outcome) for outcome in predicted.pods}
    assert [outcome.pod.name for outcome in predicted.pods if outcome.preempted_by] == ["medium"]


def _status(outcome):
    if outcome.preempted_by:
        return "Preempting", "Preempted in order to admit critical pod"
    if outcome.rejection:
        return outcome.rejection.status_reason, f"Pod was rejected: {outcome.rejection.message}"
    return None, None
