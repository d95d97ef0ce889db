"""Plans on a real kernel, under the guest's cgroup version and driver."""

import os
import signal
import subprocess
import sys
import threading
import time

import node
import pytest

from nodekit import CPUSet, cgroups, qos
from nodekit.cgroups import CgroupError, CgroupName, CgroupTree, CgroupValues

Mi = 1 << 20
DRIVER = os.environ["LAB_DRIVER"]
TREE = CgroupTree(root="lab", driver=DRIVER)
SETTINGS = qos.Settings(cgroup_root="lab", pod_pids_limit=500, reserved={"memory": "256Mi"})
PARENT, CHILD = CgroupName("lab", "parent"), CgroupName("lab", "parent", "child")


def pod(name, **resources):
    made = node.pod(name, **resources)
    return made | {"metadata": {"name": name, "uid": f"uid-{name}"}}


PODS = [
    pod("capped", limits={"cpu": "255m", "memory": "64Mi"}),
    pod("roomy", requests={"cpu": "500m", "memory": "32Mi"}, limits={"memory": "300M"}),
    pod("idle"),
]
CAPPED, ROOMY, IDLE = (qos.pod_cgroup(each, settings=SETTINGS).name for each in PODS)


def plan(pods=PODS, **options):
    return qos.plan_cgroups(pods, TREE, settings=SETTINGS, **options)


def usage(name):
    return cgroups.read_usage(TREE.path(name))


@pytest.fixture
def run_in():
    """Start Python code that waits until it has been moved into a cgroup."""
    started = []

    def start(name, code):
        command = [sys.executable, "-S", "-c", f"print(flush=True); input()\n{code}"]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        started.append(process)
        process.stdout.readline()
        TREE.add_process(name, process.pid)
        process.stdin.write(b"\n")
        process.stdin.flush()
        return process

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_a_plan_is_applied_and_reads_back():
    assert TREE.layout == {"v1": "hybrid", "v2": "v2"}[os.environ["LAB_CGROUP"]]
    done = TREE.apply(plan())
    print(done)
    assert not done.skipped
    capped = TREE.read(CAPPED)
    quota = 26_000 if DRIVER == "systemd" else 25_500
    assert (capped.cpu_quota_us, capped.memory_max, capped.pids_max) == (quota, 64 * Mi, 500)
    assert capped.files(2)["cpu.weight"] == "10"
    assert capped.hugepages == {2 * Mi: 0}
    assert TREE.read(ROOMY).memory_max == 299_999_232
    assert (TREE.read(IDLE).cpu_shares, TREE.read(IDLE).cpu_quota_us) == (2, -1)
    assert CgroupTree(root=SETTINGS.kubepods).driver == DRIVER


def test_a_second_plan_is_empty_even_after_systemd_reloads():
    assert str(plan()) == "nothing to do"
    subprocess.run(["systemctl", "daemon-reload"], check=True)
    assert str(plan()) == "nothing to do"


def test_a_busy_loop_is_throttled(run_in):
    process = run_in(CAPPED, "while True: pass")
    before = cgroups.read_summary(pods=PODS, kubepods=SETTINGS.kubepods)
    time.sleep(4)
    after = cgroups.read_summary(pods=PODS, kubepods=SETTINGS.kubepods, previous=before)
    (stats,) = (each for each in after.pods if each.name == "capped")
    print(stats.cpu)
    assert 0.15e9 < stats.cpu.usage_nano_cores < 0.3e9
    assert stats.cpu.throttled_periods > 10
    assert stats.cpu.pressure.some.total_us > 0
    assert stats.process_count == 1
    assert cgroups.identify_process(process.pid).pod_uid == "uid-capped"
    limits = cgroups.effective_limits(pid=process.pid)
    assert (round(limits.quota_cpus, 1), limits.memory_bytes) == (0.3, 64 * Mi)


def test_a_process_over_its_limit_is_oom_killed(run_in):
    process = run_in(ROOMY, "import time; hoard = b'x' * (400 << 20); time.sleep(60)")
    assert process.wait(timeout=50) == -signal.SIGKILL
    if TREE.version == 2 or DRIVER == "cgroupfs":  # v1 counts it only in the scope, which has gone.
        assert usage(ROOMY).memory.oom_kills == 1


def test_a_memory_limit_is_not_lowered_below_usage_unless_asked(run_in):
    process = run_in(ROOMY, "hoard = b'x' * (100 << 20); print(flush=True); input()")
    process.stdout.readline()
    smaller = [
        PODS[0],
        pod("roomy", requests={"memory": "32Mi"}, limits={"memory": "32Mi"}),
        PODS[2],
    ]
    done = TREE.apply(plan(smaller))
    assert [reason.code for reason in done.skipped] == ["below-usage"]
    assert (process.poll(), TREE.read(ROOMY).memory_max) == (None, 299_999_232)

    if TREE.version == 2:
        TREE.apply(plan(smaller, squeeze_memory=True))
        assert process.wait(timeout=30) == -signal.SIGKILL
    else:
        with pytest.raises(CgroupError, match=r"memory.limit_in_bytes.*'33554432'.*EBUSY"):
            TREE.apply(plan(smaller, squeeze_memory=True))
        process.kill()
        process.wait()
    TREE.apply(plan(smaller))
    assert TREE.read(ROOMY).memory_max == 32 * Mi
    assert not plan(smaller)


@pytest.mark.parametrize(
    ("quota", "period", "cpus", "memory"),
    [
        pytest.param(50_000, 100_000, "0", 100, id="create"),
        pytest.param(150_000, 100_000, "0-1", 400, id="loosen"),
        pytest.param(20_000, 100_000, "1", 50, id="tighten"),
        pytest.param(30_000, 20_000, "0", 200, id="loosen with a shorter period, move the cpuset"),
        pytest.param(100_000, 500_000, "1", 60, id="tighten with a longer period"),
    ],
)
def test_parent_and_child_change_together(quota, period, cpus, memory):
    values = CgroupValues(
        cpu_quota_us=quota, cpu_period_us=period, cpus=cpus, memory_max=memory * Mi, swap_max=Mi
    )
    wanted = {PARENT: values, CHILD: values}
    TREE.apply(TREE.plan(wanted))
    subprocess.run(["systemctl", "daemon-reload"], check=True)
    for name in wanted:
        read = TREE.read(name)
        assert (read.cpu_quota_us, read.cpu_period_us, read.cpus) == (quota, period, CPUSet(cpus))
        assert (read.memory_max, read.swap_max) == (memory * Mi, Mi)
    assert not TREE.plan(wanted)


def test_stats_stay_right_while_cgroups_come_and_go(run_in):
    TREE.apply(plan())
    run_in(ROOMY, "hoard = b'x' * (50 << 20); print(flush=True); input()").stdout.readline()
    stop, rounds = threading.Event(), []

    def churn():
        while not stop.is_set():
            names = [(*IDLE.parts[:-1], f"podchurn-{n}") for n in range(3)]
            for parts in names:
                TREE.ensure(CgroupName(*parts), CgroupValues(memory_max=8 * Mi))
            for parts in names:
                TREE.remove(CgroupName(*parts))
            rounds.append(1)

    thread = threading.Thread(target=churn)
    thread.start()
    counts = []
    try:
        while len(counts) < 200 or (len(rounds) < 10 and thread.is_alive()):
            by_uid = {p.uid: p for p in cgroups.read_summary(kubepods=SETTINGS.kubepods).pods}
            assert 50 * Mi < by_uid["uid-roomy"].memory.working_set_bytes < 70 * Mi
            assert all(
                p.memory and p.memory.usage_bytes < Mi for u, p in by_uid.items() if "churn" in u
            )
            counts.append(len(by_uid))
        assert thread.is_alive()
    finally:
        stop.set()
        thread.join()
    print(f"{len(counts)} passes over {len(rounds)} rounds saw {sorted(set(counts))} pods")
    assert len(set(counts)) > 1


def test_an_orphan_is_found_and_goes_only_once_it_is_empty(run_in):
    process = run_in(IDLE, "input()")
    assert qos.find_orphans(PODS[:2], TREE, settings=SETTINGS) == [IDLE]
    with pytest.raises(CgroupError, match="still has 1 processes"):
        TREE.remove(IDLE)
    assert (process.poll(), TREE.processes(IDLE)) == (None, [process.pid])

    process.kill()
    process.wait()
    TREE.remove(IDLE)
    subprocess.run(["systemctl", "daemon-reload"], check=True)
    assert not TREE.exists(IDLE)
    assert qos.find_orphans(PODS[:2], TREE, settings=SETTINGS) == []
    TREE.remove("lab")
    assert not TREE.exists("lab")
