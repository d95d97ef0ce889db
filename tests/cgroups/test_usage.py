"""Reading usage and summaries from files."""

import errno
import itertools
import os
import threading
from datetime import timedelta

import attrs
import pytest

from nodekit import HostError, Pressure, Stall, Summary
from nodekit.cgroups import CgroupName, CgroupValues, read_summary, read_usage
from nodekit.testing import container, pod
from tests.builders import Gi, Mi, refusal, write
from tests.fake_kernel import NO_LIMIT, FakeKernel, refuse

POD = "/kubepods/burstable/poduid-web"
APP_ID, SANDBOX_ID = "a" * 64, "b" * 64
WEB = pod(
    containers=[container("app"), container("waiting")],
    status={"containerStatuses": [{"name": "app", "containerID": f"containerd://{APP_ID}"}]},
)
SOME = "some avg10=1.50 avg60=2.25 avg300=100.00 total=4"
FULL = "full avg10=0.50 avg60=0.25 avg300=0.01 total=3"
# Each has decoys: keys that begin or end with a wanted key, and v1's counts without descendants.
FILES = {
    1: {
        "memory.usage_in_bytes": 9000,
        "memory.limit_in_bytes": 20480,
        "memory.stat": "rss 1\nswap 1\npgfault 1\npgmajfault 1\ninactive_file 1\nactive_file 1\n"
        "total_rss_huge 1\ntotal_rss 2000\ntotal_swap 512\ntotal_pgfault 70\ntotal_pgmajfault 7\n"
        "total_inactive_file 1000\ntotal_active_file 6000",
        "memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 2",
        "cpuacct.usage": 5_000_000,
        "cpu.stat": "nr_periods 40\nnr_throttled 10\nthrottled_time 300000",
        "pids.current": 12,
    },
    2: {
        "memory.current": 9000,
        "memory.max": 20480,
        "memory.stat": "anon_thp 1\ninactive_anon 1\nanon 2000\nfile 7000\ninactive_file 1000\n"
        "novel_key a b c\nactive_file 6000\npgfault 70\npgmajfault 7",
        "memory.events": "oom 5\noom_group_kill 1\noom_kill 2",
        "memory.swap.current": 512,
        "cpu.stat": "usage_usec 5000\nnr_periods 40\nnr_throttled 10\nthrottled_usec 300",
        "pids.current": 12,
    },
}
READINGS = {
    "memory.usage_bytes": 9000,
    "memory.working_set_bytes": 8000,
    "memory.available_bytes": 12480,
    "memory.active_file_bytes": 6000,
    "memory.rss_bytes": 2000,
    "memory.page_faults": 70,
    "memory.major_page_faults": 7,
    "memory.oom_kills": 2,
    "swap.usage_bytes": 512,
    "cpu.usage_ns": 5_000_000,
    "cpu.periods": 40,
    "cpu.throttled_periods": 10,
    "cpu.throttled_ns": 300_000,
    "tasks": 12,
}


def fill(kernel, path=POD):
    kernel.tree().ensure(path)
    for name, text in FILES[kernel.version].items():
        kernel.set(path, name, text)
    return kernel


def readings(usage):
    """The keys of `READINGS` that were measured."""
    found = {}
    for key in READINGS:
        value = usage
        for name in key.split("."):
            value = value and getattr(value, name)
        found[key] = value
    return {key: value for key, value in found.items() if value is not None}


def with_containers(kernel):
    for name, pids in {APP_ID: "10\n11", SANDBOX_ID: "9"}.items():
        fill(kernel, f"{POD}/{name}")
        for directory in kernel.directories(f"{POD}/{name}"):
            write(directory / "cgroup.procs", pids)
    return fill(kernel)


def test_each_reading(kernel):
    assert readings(read_usage(POD, host=fill(kernel).host)) == READINGS


def test_the_working_set_with_and_without_page_cache(kernel):
    """kubernetes/kubernetes#43916"""
    prefix = "total_" if kernel.version == 1 else ""
    fill(kernel).use_memory(POD, 9 * Gi)
    kernel.set(POD, "memory.stat", f"{prefix}inactive_file {Gi}\n{prefix}active_file {6 * Gi}")
    memory = read_usage(POD, host=kernel.host).memory
    assert (memory.working_set_bytes, memory.working_set_without_cache_bytes) == (8 * Gi, 2 * Gi)


@pytest.mark.parametrize(
    ("usage", "working_set", "without_cache", "available"),
    [
        pytest.param(900, 0, 0, 20480, id="more cache than usage"),
        pytest.param(31000, 30000, 24000, 0, id="over the limit"),
    ],
)
def test_no_size_is_negative(kernel, usage, working_set, without_cache, available):
    fill(kernel).use_memory(POD, usage)
    memory = read_usage(POD, host=kernel.host).memory
    assert (memory.working_set_bytes, memory.available_bytes) == (working_set, available)
    assert memory.working_set_without_cache_bytes == without_cache


@pytest.mark.parametrize(
    ("layout", "file", "text"),
    [("v1", "memory.limit_in_bytes", NO_LIMIT), ("v2", "memory.max", "max")],
)
def test_without_a_limit_available_memory_is_unknown(boot, layout, file, text):
    kernel = fill(boot(layout))
    kernel.set(POD, file, text)
    assert read_usage(POD, host=kernel.host).memory.available_bytes is None


@pytest.mark.parametrize(
    ("layout", "file", "unknown"),
    [
        ("v1", "memory.usage_in_bytes", ("memory.",)),
        ("v1", "memory.stat", ("memory.", "swap.")),
        ("v1", "memory.limit_in_bytes", ("memory.available",)),
        ("v1", "memory.oom_control", ("memory.oom_kills",)),
        ("v1", "cpuacct.usage", ("cpu.usage",)),
        ("v1", "cpu.stat", ("cpu.periods", "cpu.throttled")),
        ("v1", "pids.current", ("tasks",)),
        ("v2", "memory.current", ("memory.",)),
        ("v2", "memory.stat", ("memory.",)),
        ("v2", "memory.max", ("memory.available",)),
        ("v2", "memory.events", ("memory.oom_kills",)),
        ("v2", "memory.swap.current", ("swap.",)),
        ("v2", "cpu.stat", ("cpu.",)),
        ("v2", "pids.current", ("tasks",)),
    ],
    ids=str,
)
def test_a_missing_file_makes_its_readings_unknown_and_not_zero(boot, layout, file, unknown):
    kernel = fill(boot(layout))
    kernel.file(POD, file).unlink()
    rest = {key: value for key, value in READINGS.items() if not key.startswith(unknown)}
    assert readings(read_usage(POD, host=kernel.host)) == rest


@pytest.mark.parametrize(
    ("layout", "file", "text"),
    [
        ("v1", "memory.usage_in_bytes", "lots"),
        ("v1", "memory.limit_in_bytes", "lots"),
        ("v1", "memory.stat", "total_inactive_file lots"),
        ("v1", "memory.oom_control", "oom_kill lots"),
        ("v1", "cpuacct.usage", "lots"),
        ("v1", "cpu.stat", "throttled_time lots"),
        ("v2", "memory.current", "lots"),
        ("v2", "memory.max", "lots"),
        ("v2", "memory.stat", "anon lots"),
        ("v2", "memory.events", "oom_kill lots"),
        ("v2", "memory.swap.current", "lots"),
        ("v2", "cpu.stat", "usage_usec lots"),
        ("v2", "pids.current", "lots"),
        ("v2", "io.pressure", "some avg10=lots"),
        ("v2", "cgroup.procs", "1\nlots"),
    ],
)
def test_a_malformed_file_is_named_and_quoted(boot, layout, file, text):
    kernel = fill(boot(layout))
    kernel.set(POD, file, text)
    error = refusal(read_summary, kernel.host)
    assert error.where == (str(kernel.file(POD, file)),)
    assert "lots" in error.message


def test_an_unreadable_file_is_an_error_and_not_a_missing_one(kernel):
    file = fill(kernel).file(POD, "pids.current")
    file.unlink()
    file.symlink_to(file.name)  # Unlike a mode, a loop stops root too.
    with pytest.raises(HostError) as caught:
        read_usage(POD, host=kernel.host)
    assert (caught.value.code, caught.value.where) == ("unreadable", (str(file),))


def pressures(usage):
    return {"cpu": usage.cpu.pressure, "memory": usage.memory.pressure, "io": usage.io_pressure}


@pytest.mark.parametrize("layout", ["hybrid", "v2"])
def test_pressure_with_and_without_a_full_line_or_a_file(boot, layout):
    kernel = fill(boot(layout))
    kernel.set(POD, "cpu.pressure", SOME)
    kernel.set(POD, "memory.pressure", f"{SOME}\n{FULL}")
    kernel.file(POD, "io.pressure").unlink()
    some = Stall(avg10=1.5, avg60=2.25, avg300=100, total_us=4)
    assert pressures(read_usage(POD, host=kernel.host)) == {
        "cpu": Pressure(some=some, full=None),
        "memory": Pressure(some=some, full=Stall(avg10=0.5, avg60=0.25, avg300=0.01, total_us=3)),
        "io": None,
    }


def test_pure_v1_has_no_pressure(boot):
    assert set(pressures(read_usage(POD, host=fill(boot("v1")).host)).values()) == {None}


def test_each_pod_has_its_own_pressure(boot):
    kernel = fill(fill(boot("v2")), "/kubepods/podcalm")
    kernel.set(POD, "io.pressure", SOME)
    stalled = {p.uid: p.io_pressure.some.total_us for p in read_summary(kernel.host).pods}
    assert stalled == {"calm": 0, "uid-web": 4}


def test_a_cgroup_that_is_not_there_has_no_usage(kernel):
    assert read_usage(POD, host=kernel.host) is None


@pytest.mark.parametrize("path", ["kubepods", "", "/../etc", "/a\0", None])
def test_what_is_no_cgroup_path_is_refused(boot, path):
    assert "a cgroup path such as" in str(refusal(read_usage, path, host=boot("v2").host))


def test_the_node_is_read_from_the_top_cgroup_and_proc(kernel):
    fill(kernel, "/kubepods")
    kernel.set("/", "memory.stat", FILES[kernel.version]["memory.stat"])
    if kernel.version == 1:  # On v2 the top has no such file, and its usage is anon plus file.
        kernel.use_memory("/", 9000)
    for name, text in {
        "meminfo": "MemTotal: 100 kB\nSwapTotal: 8 kB\nSwapFree: 6 kB\n",
        "loadavg": "0.20 0.18 0.12 1/80 11206\n",
        "sys/kernel/pid_max": "32768\n",
    }.items():
        write(kernel.host.proc / name, text)
    node = read_summary(kernel.host).node
    assert (node.memory.working_set_bytes, node.memory.available_bytes) == (8000, 102400 - 8000)
    assert (node.swap.usage_bytes, node.swap.available_bytes) == (2048, 6144)
    assert (node.pids.used_pids, node.pids.max_pids, node.node_fs) == (80, 32768, None)
    assert [(each.name, readings(each)) for each in node.system_containers] == [("pods", READINGS)]


def test_a_node_without_kubepods_has_no_pods(kernel):
    summary = read_summary(kernel.host)
    assert (summary.pods, summary.node.system_containers) == ((), ())


def test_pods_under_another_cgroup_root(kernel):
    fill(kernel).tree("lab").ensure("lab/kubepods/pod7")
    summary = read_summary(kernel.host, kubepods=CgroupName("lab", "kubepods"))
    assert [stats.uid for stats in summary.pods] == ["7"]


@pytest.mark.parametrize(
    ("pods", "name", "containers", "processes"),
    [
        pytest.param([], "", {}, 3, id="a cgroup knows only its UID"),
        pytest.param([pod()], "web", {}, 3, id="a pod gives the name"),
        pytest.param([WEB], "web", {"app": READINGS}, 2, id="ids tell containers from the sandbox"),
    ],
)
def test_what_pods_add_to_a_summary(kernel, pods, name, containers, processes):
    (stats,) = read_summary(with_containers(kernel).host, pods=pods).pods
    assert (stats.uid, stats.name, readings(stats)) == ("uid-web", name, READINGS)
    assert {each.name: readings(each) for each in stats.containers} == containers
    assert stats.process_count == processes


@pytest.mark.parametrize("pods", [[], [WEB]], ids=["nameless", "named"])
def test_a_summary_that_was_read_round_trips(kernel, pods):
    summary = read_summary(with_containers(kernel).host, pods=pods)
    assert Summary.from_object(summary.to_dict()) == summary


def cpus_of(summary):
    (stats,) = summary.pods
    parts = (summary.node, *summary.node.system_containers, stats, *stats.containers)
    return [part.cpu for part in parts]


@pytest.mark.parametrize(
    ("age", "earlier_ns", "has_rate"),
    [
        pytest.param(10, 1_000_000, True, id="use since then, over the time since then"),
        pytest.param(10, 5_000_000, True, id="idle is zero"),
        pytest.param(10, 5_000_001, False, id="a counter that started again"),
        pytest.param(10, None, False, id="not measured then"),
        pytest.param(-86_400, 1_000_000, False, id="a clock that was set back"),
    ],
)
def test_rates(boot, age, earlier_ns, has_rate):
    kernel = with_containers(boot("v2"))
    for path in ("/", "/kubepods"):
        kernel.set(path, "cpu.stat", "usage_usec 5000")
    first = read_summary(kernel.host, pods=[WEB])
    then = first.node.cpu.time - timedelta(seconds=age)
    cpu = {"cpu": {"time": then, "usageCoreNanoSeconds": earlier_ns}}
    previous = Summary.from_object(
        {
            "node": cpu | {"systemContainers": [cpu | {"name": "pods"}]},
            "pods": [cpu | {"podRef": {"uid": "uid-web"}, "containers": [cpu | {"name": "app"}]}],
        }
    )
    second = cpus_of(read_summary(kernel.host, pods=[WEB], previous=previous))
    seconds = (second[0].time - then).total_seconds()
    rate = round((5_000_000 - earlier_ns) / seconds) if has_rate else None
    assert [each.usage_nano_cores for each in second] == [rate] * 4
    assert [each.usage_nano_cores for each in cpus_of(first)] == [None] * 4


def test_a_new_pod_with_an_old_name_has_no_rate(boot):
    host = fill(boot("v2")).host
    first = read_summary(host, pods=[WEB])
    previous = attrs.evolve(first, pods=(attrs.evolve(first.pods[0], uid="another"),))
    assert read_summary(host, pods=[WEB], previous=previous).pods[0].cpu.usage_nano_cores is None


def read_while_vanishing(kernel, path, point, read):
    """Remove a cgroup just before a read's nth system call. Return whether it made that many."""
    calls, gone = itertools.count(), set()
    directories = kernel.directories(path)
    inodes = {file.stat().st_ino for each in directories for file in each.rglob("*")}
    away = {each: kernel.host.root / f"away{n}" for n, each in enumerate(directories)}

    def watched(name, real):
        def call(first, *args, **kwargs):
            if next(calls) == point:
                gone.update(inodes)
                for directory, place in away.items():
                    os.rename(directory, place)
            if name == "read" and os.fstat(first).st_ino in gone:
                refuse(errno.ENODEV)  # The file was opened in time.
            return real(first, *args, **kwargs)

        return call

    with pytest.MonkeyPatch.context() as patches:
        for name in ("open", "read", "scandir", "listdir"):
            patches.setattr(os, name, watched(name, getattr(os, name)))
        result = read()
    for directory, place in away.items() if gone else ():
        os.rename(place, directory)
    return bool(gone), result


def at_each_point(kernel, path, read):
    results = (read_while_vanishing(kernel, path, point, read) for point in itertools.count())
    found = [result for _, result in itertools.takewhile(lambda pair: pair[0], results)]
    assert len(found) > 10
    return found


def test_a_cgroup_that_vanishes_at_any_point_is_read_whole_or_not_at_all(kernel):
    host = fill(kernel).host
    found = at_each_point(kernel, POD, lambda: read_usage(POD, host=host))
    assert found[0] is None
    assert all(readings(usage) == READINGS for usage in found if usage)


@pytest.mark.parametrize("layout", ["hybrid", "v2"])
def test_a_pod_that_vanishes_at_any_point_is_listed_whole_or_not_at_all(boot, layout):
    kernel = with_containers(fill(boot(layout), "/kubepods/besteffort/podstays"))
    counts = set()
    for summary in at_each_point(kernel, POD, lambda: read_summary(kernel.host, pods=[WEB])):
        by_uid = {stats.uid: stats for stats in summary.pods}
        counts.add(len(by_uid))
        assert readings(by_uid["stays"]) == READINGS
        if web := by_uid.get("uid-web"):
            assert [readings(each) for each in (web, *web.containers)] == [READINGS] * 2
            assert web.process_count == 2
    assert counts == {1, 2}


def test_a_v1_pod_that_is_being_created_is_never_listed_without_its_memory(boot):
    kernel = fill(boot("v1"))
    directory, away = kernel.file(POD, "memory.stat").parent, kernel.host.root / "away"
    real_open = os.open

    def read_while_appearing(point):
        calls = itertools.count()

        def open_(*args, **kwargs):
            if next(calls) == point:
                away.rename(directory)
            return real_open(*args, **kwargs)

        directory.rename(away)
        with pytest.MonkeyPatch.context() as patches:
            patches.setattr(os, "open", open_)
            return read_summary(kernel.host).pods

    for point in itertools.count():
        assert [readings(stats) for stats in read_while_appearing(point)] in ([], [READINGS])
        if away.exists():
            break
    assert point > 5


def test_a_container_that_vanishes_at_any_point_leaves_its_pod(boot):
    kernel = with_containers(boot("v2"))
    path = f"{POD}/{APP_ID}"
    for summary in at_each_point(kernel, path, lambda: read_summary(kernel.host, pods=[WEB])):
        (web,) = summary.pods
        assert readings(web) == READINGS
        assert [readings(each) for each in web.containers] in ([], [READINGS])


@pytest.mark.parametrize("layout", ["hybrid", "v2"])
def test_stats_stay_right_while_a_thread_creates_and_removes_cgroups(tmp_path, layout):
    with FakeKernel(tmp_path, layout) as kernel:
        tree, rounds = fill(kernel).tree(), []

        def churn():
            for number in range(15):
                tree.ensure(f"kubepods/burstable/pod{number}", CgroupValues(memory_max=Mi))
                tree.remove(f"kubepods/burstable/pod{number}")
                rounds.append(number)

        thread = threading.Thread(target=churn)
        thread.start()
        try:
            while True:
                by_uid = {stats.uid: stats for stats in read_summary(kernel.host).pods}
                assert readings(by_uid.pop("uid-web")) == READINGS
                assert all(stats.memory.usage_bytes == 0 for stats in by_uid.values())
                if not thread.is_alive():
                    break
        finally:
            thread.join()
    assert len(rounds) == 15
