"""nodekit merges and refuses configurations as the real kubelet does."""

import json
import shutil
import ssl
import subprocess
import urllib.request
from pathlib import Path

import attrs
import pytest
from node import configure, stop_kubelet

from nodekit import Host, ParseError, config

DROP_INS = Path("/etc/kubernetes/kubelet.d")
HEADER = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
ENFORCE = "enforceNodeAllocatable"
MEMORY = {"memory.available": "150Mi"}


def starts(main, drop_ins=None, flags=""):
    stop_kubelet()
    shutil.rmtree(DROP_INS, ignore_errors=True)
    for name, fields in (drop_ins or {}).items():
        (DROP_INS / name).parent.mkdir(parents=True, exist_ok=True)
        (DROP_INS / name).write_text(json.dumps(HEADER | fields))
    command = ["start-kubelet", configure(**main), *flags.split()]
    return subprocess.run(command, capture_output=True).returncode == 0


def configz():
    context = ssl._create_unverified_context()  # The guest's kubelet signs its own certificate.
    with urllib.request.urlopen("https://127.0.0.1:10250/configz", context=context) as answer:
        return config.KubeletConfig.from_object(json.load(answer))


@pytest.mark.parametrize(
    ("main", "drop_ins", "flags"),
    [
        pytest.param(
            {"maxPods": 7, "podsPerCore": 5, "kubeReserved": {"cpu": "100m", "pid": "5"}},
            {
                "10.conf": {"maxPods": 10, "evictionHard": MEMORY, "podsPerCore": None},
                "2/a.conf": {"maxPods": 11, "kubeReserved": {"memory": "50Mi", "pid": None}},
                "2.conf": {"maxPods": 12},
                "3.yaml": {"maxPods": 13},
            },
            "",
            id="drop-ins",
        ),
        pytest.param(
            {"evictionHard": MEMORY, ENFORCE: [], "maxPod": 3, "max_pods": 4},
            {"a.conf": {"mergeDefaultEvictionSettings": True}},
            "",
            id="what has no effect",
        ),
        pytest.param(
            {
                "evictionHard": MEMORY,
                "kubeReserved": {"cpu": "100m"},
                "featureGates": {"MemoryQoS": True, "QOSReserved": True},
            },
            {"a.conf": {"podPidsLimit": 5}},
            "--eviction-hard=pid.available<5 --eviction-hard=nodefs.available<1% --pod_max_pids 600"
            " --kube-reserved=memory=50Mi --feature-gates=QOSReserved=false --cpu-cfs-quota=false"
            " --enforce-node-allocatable=",
            id="flags",
        ),
    ],
)
def test_the_hosts_configuration_is_what_the_kubelet_serves(main, drop_ins, flags):
    assert starts(main, drop_ins, flags)
    ours, theirs = config.load(Host(), strict=False), configz()
    print(ours.sources, *ours.notes, sep="\n")
    assert sorted(map(str, ours.thresholds)) == sorted(map(str, theirs.thresholds))
    for piece in ("feature_gates", "cgroup_driver", "runtime_endpoint", "cpu_manager"):
        assert getattr(ours, piece) == getattr(theirs, piece)
    assert attrs.evolve(ours.qos, thresholds=()) == attrs.evolve(theirs.qos, thresholds=())


@pytest.mark.parametrize(
    "main",
    [
        {"apiVersion": "kubelet.config.k8s.io/v1"},
        {"cpuCFSQuotaPeriod": "50ms"},
        {"cgroupsPerQOS": False},
        {ENFORCE: ["pods", "pods"]},
        {ENFORCE: ["pods", "none"]},
        {ENFORCE: ["kube-reserved"]},
        {
            ENFORCE: ["kube-reserved", "kube-reserved-compressible"],
            "kubeReservedCgroup": "/system.slice",
        },
        {"reservedSystemCPUs": "0", "kubeReservedCgroup": "/system.slice"},
        {"topologyManagerScope": "node"},
        {"maxPods": 2**31},
        {"featureGates": {"MemoryQOS": True}},
    ],
    ids=str,
)
def test_both_refuse(main):
    assert not starts(main)
    print(Path("/var/log/kubelet.log").read_text().splitlines()[-1][:400])
    with pytest.raises(ParseError):
        config.load(configure(**main))
