"""The runtime's recorded answers give the statuses that the kubelet served."""

import json
from datetime import datetime, timezone
from pathlib import Path

import pytest

from nodekit.runtime import InspectedContainer, InspectedPod, InspectedSandbox
from nodekit.status import PodStatus, StatusManager, build_status, crash_loop_back_off
from tests.recordings import NODES

# The `cri` recording, with its CRI answers rendered as JSON so that no client is needed.
STAGES = Path(__file__).parent / "stages"


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def moment(nanos):
    return datetime.fromtimestamp(int(nanos) // 10**9, timezone.utc) if nanos else None


def inspect(stage, uid):
    def statuses(call):
        found = [read(path)["status"] for path in stage.glob(f"{call}.*.json")]
        found = [each for each in found if each["labels"]["io.kubernetes.pod.uid"] == uid]
        return sorted(found, key=lambda each: -int(each["createdAt"]))

    sandboxes = tuple(
        InspectedSandbox(
            id=each["id"], ready="state" not in each, ips=tuple(each["network"].values())
        )
        for each in statuses("PodSandboxStatus")
    )
    containers = tuple(
        InspectedContainer(
            id=each["id"],
            name=each["metadata"]["name"],
            state=each["state"].removeprefix("CONTAINER_").lower(),
            runtime="containerd",
            restart_count=each["metadata"].get("attempt", 0),
            started_at=moment(each.get("startedAt")),
            finished_at=moment(each.get("finishedAt")),
            exit_code=each.get("exitCode", 0),
            reason=each.get("reason", ""),
            # The kubelet reads this from the container's termination log.
            message="finished" if each["id"].startswith("60beef") else "",
            image=each["image"]["image"],
            image_ref=each["imageRef"],
        )
        for each in statuses("ContainerStatus")
    )
    return InspectedPod(uid=uid, ips=sandboxes[0].ips, sandboxes=sandboxes, containers=containers)


def without_transition_times(status):
    conditions = [each | {"lastTransitionTime": None} for each in status["conditions"]]
    return status | {"conditions": conditions}


def test_a_restarting_static_pod_has_the_kubelets_status_at_each_stage():
    manager = StatusManager()
    [pod] = read(STAGES / "1-running" / "pods.json")["items"]
    start = pod.pop("status")["startTime"]
    for stage in sorted(STAGES.glob("[1-7]-*")):
        held = {"app": crash_loop_back_off(pod, "app", 40)} if "backing" in stage.name else {}
        change = manager.update(
            pod, inspect(stage, pod["metadata"]["uid"]), wall_time=start, waiting=held
        )
        assert change.version == int(stage.name[0])
        if (stage / "pods.json").exists():
            [served] = read(stage / "pods.json")["items"]
            ours = without_transition_times(change.status.to_dict())
            assert ours == without_transition_times(served["status"]), stage.name


@pytest.mark.parametrize("name", ["logs-lab", "oom-lab", "completed-lab"])
def test_other_endings(name):
    stage = STAGES / "9-other-endings"
    [pod] = [p for p in read(stage / "pods.json")["items"] if p["metadata"]["name"] == name]
    served = pod.pop("status")
    previous = {key: served[key] for key in ("podIPs", "startTime", "conditions")}
    status = build_status(pod, inspect(stage, pod["metadata"]["uid"]), previous, wall_time=0)
    assert status.to_dict() == served


@pytest.mark.parametrize("path", sorted(NODES.glob("*/pods.json")), ids=lambda p: p.parent.name)
def test_a_served_status_is_written_as_it_was_read(path):
    for pod in read(path)["items"]:
        # Reading makes a quantity canonical, as it does in Go.
        served = json.loads(json.dumps(pod["status"]).replace('"100000000"', '"100M"'))
        assert PodStatus.from_object(pod).to_dict() == served
