#!/usr/bin/python3
"""pleg.py KUBELET_CONFIG PODS: freezes containerd until the PLEG is unhealthy, then lets it go."""

import json
import os
import signal
import sys
import time
from datetime import datetime, timezone
from subprocess import check_call, check_output

sys.path.insert(0, "/lab/bin")
from labnode import LOG, get, metrics, save, wait

timeline = []


def note(event, **facts):
    now = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
    timeline.append(
        {
            "time": now,
            "secondsSinceStop": round(time.monotonic() - stopped, 1),
            "event": event,
            **facts,
        }
    )
    print(timeline[-1])


def ready():
    """The node's Ready condition. Each change of it goes on the timeline."""
    conditions = json.loads(check_output(["api", "/api/v1/nodes/lab"]))["status"]["conditions"]
    condition = next(c for c in conditions if c["type"] == "Ready")
    seen = [entry["condition"]["message"] for entry in timeline if "condition" in entry]
    if seen[-1:] != [condition["message"]]:
        note("Ready condition", condition=condition, healthz=get("/healthz"))
    return condition


check_call(["start-apiserver"])
check_call(["start-kubelet", sys.argv[1], "--vmodule=generic=4"])
check_call(["add-pods", sys.argv[2]])
time.sleep(20)
check_call(["record-node", "/out"])

pid = int(check_output(["systemctl", "show", "--value", "-p", "MainPID", "containerd"]))
offset, stopped = LOG.stat().st_size, time.monotonic()
os.kill(pid, signal.SIGSTOP)
note("SIGSTOP containerd")
wait("an unhealthy PLEG", lambda: "PLEG is not healthy" in ready()["message"], seconds=400, every=5)
time.sleep(12)
ready()
os.kill(pid, signal.SIGCONT)
note("SIGCONT containerd")
wait("recovery", lambda: ready()["status"] == "True")
time.sleep(5)
save("/out/timeline.json", timeline)
save("/out/later/kubelet.log", LOG.read_bytes()[offset:])
save("/out/later/metrics.txt", metrics("pleg", "runtime_operations_errors"))
