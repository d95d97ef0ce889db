"""One node's life, in order: each test starts where the last one left it."""

import errno
import queue
import subprocess
import time
from pathlib import Path

import attrs
import labnode
import node
import pytest

from nodekit import CPUSet, Host, HostError, config, cpumanager
from nodekit.cpumanager import CheckpointError, CheckpointFile, CPUManager, TopologyWatcher

CHECKPOINT = CheckpointFile(Host())
SETTINGS = config.load(
    node.configure(cpuManagerPolicy="static", reservedSystemCPUs="0")
).cpu_manager


def guaranteed(name, seconds):
    pod = node.pod(name, command=f"sleep {seconds}", limits={"cpu": "1", "memory": "64Mi"})
    pod["metadata"]["uid"] = f"uid-{name}"
    return pod


def runs_on(seconds):
    return cpumanager.allowed_cpus(node.pid_of(f"sleep {seconds}"))


def test_the_kubelet_starts_on_a_checkpoint_that_nodekit_wrote():
    Host().kubelet.mkdir(parents=True, exist_ok=True)
    topology = cpumanager.discover_topology()
    # Left to itself, the kubelet would give these pods CPUs 1 and 2.
    settings = attrs.evolve(SETTINGS, allocate_from="3,5")
    manager = CPUManager(topology, settings, store=CHECKPOINT)
    pods = guaranteed("steady", 7001), guaranteed("unlucky", 7002)
    assert [manager.admit(pod).placements["app"].cpus for pod in pods] == [{3}, {5}]
    written = CHECKPOINT.path.read_bytes()

    for pod in pods:
        labnode.save(node.MANIFESTS / f"{pod['metadata']['name']}.json", pod)
    assert node.kubelet_starts()
    node.wait_until_running("steady-lab")
    node.wait_until_running("unlucky-lab")
    assert (runs_on(7001), runs_on(7002)) == ({3}, {5})
    assert CHECKPOINT.path.read_bytes() == written


def test_taking_a_cpu_offline_wakes_the_watcher():
    changes = queue.SimpleQueue()
    watcher = TopologyWatcher(state=CHECKPOINT.load)
    with watcher.changes(interval="1h").start(changes.put):
        time.sleep(10)  # Its first step must be over, so that only an event can wake it.
        Path("/sys/devices/system/cpu/cpu5/online").write_text("0")
        offline_at = time.monotonic()
        change = changes.get(timeout=60)
    print(f"{change} (seen after {time.monotonic() - offline_at:.2f} s)")
    assert (change.removed, change.after.cpus) == ({5}, CPUSet("0-4"))
    assert change.affected == (("uid-unlucky", "app", {5}),)


def test_pinning_to_an_offline_cpu_fails_and_changes_nothing():
    before = cpumanager.allowed_cpus()
    with pytest.raises(HostError, match="offline"):
        cpumanager.pin_process("4-5")
    assert cpumanager.allowed_cpus() == before


def test_the_kubelet_starts_on_a_stale_checkpoint_once_nodekit_has_repaired_it():
    kept = CHECKPOINT.load().assignments["uid-steady"]
    assert not node.kubelet_starts()
    assert "doesn't match with CPUs in state" in labnode.LOG.read_text()

    diagnosis = CHECKPOINT.repair(cpumanager.discover_topology(), SETTINGS)
    print(diagnosis)
    assert [finding.code for finding in diagnosis.findings] == ["cpus-gone"]
    predicted = CPUManager(cpumanager.discover_topology(), SETTINGS, state=diagnosis.repaired)
    replacement = predicted.admit(guaranteed("unlucky", 7002)).placements["app"].cpus

    assert node.kubelet_starts()
    labnode.wait("new CPUs", lambda: runs_on(7002) == replacement)
    assert CHECKPOINT.load() == predicted.state
    assert runs_on(7001) == kept["app"]


def test_the_kubelet_starts_on_a_corrupt_checkpoint_once_nodekit_has_repaired_it():
    node.stop_kubelet()
    sound = CHECKPOINT.load()
    CHECKPOINT.path.write_text(CHECKPOINT.path.read_text().replace('Set":"0', 'Set":"0,0'))
    assert not node.kubelet_starts()
    assert "checkpoint is corrupted" in labnode.LOG.read_text()

    diagnosis = CHECKPOINT.repair(cpumanager.discover_topology(), SETTINGS)
    assert [finding.code for finding in diagnosis.findings] == ["corrupt"]
    assert node.kubelet_starts()
    assert CHECKPOINT.load() == sound


def test_a_full_disk_leaves_the_checkpoint_and_the_manager_as_they_were(tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", tmp_path], check=True)
    file = CheckpointFile(tmp_path / "state")
    manager = CPUManager(cpumanager.discover_topology(), SETTINGS, store=file)
    before = manager.state
    with pytest.raises(OSError, match="No space left"):
        (tmp_path / "filler").write_bytes(bytes(1 << 20))

    with pytest.raises(CheckpointError) as caught:
        manager.admit(guaranteed("late", 1))
    assert caught.value.__cause__.errno == errno.ENOSPC
    assert manager.state == file.load() == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["filler", "state"]

    (tmp_path / "filler").unlink()
    assert manager.admit(guaranteed("late", 1)).state == file.load() != before
