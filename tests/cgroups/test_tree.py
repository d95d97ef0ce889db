"""Creating, reading, joining and removing cgroups."""

import errno
import os

import attrs
import pytest

from nodekit import HostError
from nodekit.cgroups import CgroupError, CgroupName, CgroupTree, CgroupValues
from tests.builders import Mi, refusal, write
from tests.fake_kernel import LAYOUTS, MEMORY, MEMORY_AND_SWAP, QUOTA, refuse

POD = "/kubepods/burstable/pod1"
EVERYTHING = CgroupValues(
    cpu_shares=512,
    cpu_quota_us=25_000,
    cpu_period_us=50_000,
    cpus="2-3,6",
    memory_max="100M",
    memory_high="64Mi",
    memory_min="1Mi",
    memory_low="2Mi",
    swap_max="8Mi",
    oom_group=True,
    pids_max=300,
    hugepages={2 * Mi: 5 * Mi},
)
ALL_THAT_FITS = {
    1: attrs.evolve(EVERYTHING, memory_high=None, memory_min=None, memory_low=None, oom_group=None),
    2: EVERYTHING,
}
FILES = {
    1: {
        "cpu.shares": "512",
        "cpu.cfs_quota_us": "25000",
        "cpu.cfs_period_us": "50000",
        "cpuset.cpus": "2-3,6",
        "cpuset.mems": "0",
        "memory.limit_in_bytes": "99999744",
        "memory.memsw.limit_in_bytes": "108388352",
        "pids.max": "300",
        "hugetlb.2MB.limit_in_bytes": "4194304",
        "hugetlb.2MB.rsvd.limit_in_bytes": "4194304",
    },
    2: {
        "cpu.weight": "20",
        "cpu.max": "25000 50000",
        "cpuset.cpus": "2-3,6",
        "memory.max": "99999744",
        "memory.high": "67108864",
        "memory.min": "1048576",
        "memory.low": "2097152",
        "memory.swap.max": "8388608",
        "memory.oom.group": "1",
        "pids.max": "300",
        "hugetlb.2MB.max": "4194304",
        "hugetlb.2MB.rsvd.max": "4194304",
    },
}
ODD_MOUNTS = {
    "all in one": {
        "cpu,cpuacct,cpuset,hugetlb,memory,pids": "cpu cpuacct cpuset hugetlb memory pids"
    },
    "each on its own": {c: c for c in ("cpu", "cpuacct", "cpuset", "hugetlb", "memory", "pids")},
    "names that say nothing": {
        "sched": "cpu cpuacct",
        "pinning": "cpuset",
        "ram": "memory",
        "pids,hugetlb": "pids hugetlb",
    },
    "beside name=openrc and freezer": LAYOUTS["v1"] | {"openrc": "", "freezer": "freezer"},
}


@pytest.mark.parametrize(
    ("layout", "version", "extra"),
    [("v1", 1, {"cpuacct"}), ("hybrid", 1, {"cpuacct"}), ("v2", 2, set())],
)
def test_the_layout_is_detected_without_any_change(boot, layout, version, extra):
    kernel = boot(layout)
    tree = kernel.tree()
    assert (tree.layout, tree.version, kernel.log) == (layout, version, [])
    assert tree.controllers == {"cpu", "cpuset", "memory", "pids", "hugetlb", *extra}
    assert repr(tree) == f"<CgroupTree /kubepods: {layout}, cgroupfs>"


def test_a_host_without_cgroups_is_refused(tmp_path):
    (tmp_path / "sys/fs/cgroup/memory").mkdir(parents=True)
    with pytest.raises(HostError, match="no cgroups here") as caught:
        CgroupTree(tmp_path)
    assert caught.value.where == (str(tmp_path / "sys/fs/cgroup"),)


@pytest.mark.parametrize(
    ("directories", "driver"),
    [
        pytest.param([], "cgroupfs", id="nothing to go by"),
        pytest.param(["run/systemd/system"], "systemd", id="booted by systemd"),
        pytest.param(["sys/fs/cgroup/kubepods.slice"], "systemd", id="the slice exists"),
        pytest.param(
            ["run/systemd/system", "sys/fs/cgroup/kubepods"],
            "cgroupfs",
            id="the tree that exists outranks the init system",
        ),
    ],
)
def test_the_default_driver(boot, directories, driver):
    host = boot("v2").host
    for directory in directories:
        (host.root / directory).mkdir(parents=True)
    assert CgroupTree(host).driver == driver


def test_each_value_reaches_its_file(kernel):
    assert kernel.tree().ensure(POD, ALL_THAT_FITS[kernel.version]).skipped == ()
    wanted = FILES[kernel.version]
    assert {name: kernel.read(POD, name) for name in wanted} == wanted
    assert not kernel.tree().plan({POD: EVERYTHING})


def test_values_read_back_as_the_kernel_keeps_them(kernel):
    kernel.tree().ensure(POD, EVERYTHING)
    only_v2 = {"memory_high": 64 * Mi, "memory_min": Mi, "memory_low": 2 * Mi, "oom_group": True}
    assert kernel.tree().read(POD) == CgroupValues(
        cpu_quota_us=25_000,
        cpu_period_us=50_000,
        cpus="2-3,6",
        memory_max=99_999_744,
        swap_max=8 * Mi,
        pids_max=300,
        hugepages={2 * Mi: 4 * Mi},
        # 501 is the least that weighs 20.
        **({"cpu_shares": 512} if kernel.version == 1 else {"cpu_shares": 501, **only_v2}),
    )


def test_a_lifted_limit_reads_as_minus_one(kernel):
    tree = kernel.tree()
    tree.ensure(POD, EVERYTHING)
    tree.ensure(POD, CgroupValues(hugepages={2 * Mi: -1}).or_unlimited())
    read = tree.read(POD)
    assert (read.cpu_quota_us, read.memory_max, read.swap_max, read.pids_max) == (-1, -1, -1, -1)
    assert read.hugepages == {2 * Mi: -1}


def test_a_value_that_is_not_given_is_left_alone(kernel):
    kernel.tree().ensure(POD, EVERYTHING)
    kernel.log.clear()
    kernel.tree().ensure(POD, CgroupValues(pids_max=7))
    assert kernel.log == [("write", str(kernel.file(POD, "pids.max")), "7")]


@pytest.mark.parametrize("mounts", ODD_MOUNTS.values(), ids=ODD_MOUNTS)
def test_v1_controllers_are_found_however_they_are_mounted(boot, mounts):
    kernel = boot(mounts)
    tree = kernel.tree()
    assert tree.ensure(POD, ALL_THAT_FITS[kernel.version]).skipped == ()
    assert {name: kernel.read(POD, name) for name in FILES[1]} == FILES[1]
    assert (tree.layout, tree.exists(POD)) == ("v1", True)
    tree.remove("kubepods")
    assert kernel.directories("/kubepods") == []


def test_co_mounted_controllers_get_one_directory_despite_their_links(boot):
    kernel = boot("v1")
    for alias in ("cpu", "cpuacct"):
        (kernel.host.cgroup / alias).symlink_to("cpu,cpuacct")
    kernel.tree().ensure("kubepods", CgroupValues(cpu_shares=2))
    made = sorted(path.split("/")[-2] for verb, path, _ in kernel.log if verb == "mkdir")
    assert made == ["cpu,cpuacct", "cpuset", "hugetlb", "memory", "pids"]
    assert kernel.read("/kubepods", "cpu.shares") == "2"


@pytest.mark.parametrize("named", ["openrc", "systemd"])
def test_a_named_hierarchy_has_no_say_in_what_exists_but_is_cleaned_up(boot, named):
    kernel = boot(LAYOUTS["v1"] | {named: ""})
    tree, mount = kernel.tree(), kernel.host.cgroup / named
    tree.ensure(POD)
    assert tree.exists(POD)
    assert not (mount / "kubepods").exists()

    os.makedirs(mount / "kubepods/pod2")  # On Python 3.10, Path.mkdir bypasses the fake.
    assert not tree.exists("kubepods/pod2")
    assert tree.children("kubepods") == ["/kubepods/burstable"]
    tree.remove("kubepods")
    assert not (mount / "kubepods").exists()


def test_a_cgroup_that_one_v1_controller_lacks_is_completed(boot):
    kernel = boot("v1")
    tree = kernel.tree()
    tree.ensure(POD, EVERYTHING)
    os.rmdir(f"{kernel.host.cgroup}/pids{POD}")
    assert not tree.exists(POD)
    assert str(tree.ensure(POD, ALL_THAT_FITS[1])) == f"create {POD}\nwrite {POD}/pids.max: 300"


def test_v2_hands_down_the_controllers_that_are_needed_and_no_others(boot):
    kernel = boot("v2")
    kernel.tree().ensure(POD, CgroupValues(cpu_shares=2))
    kernel.tree().ensure("kubepods/pod2", CgroupValues(cpus="1"))
    paths = ("/", "/kubepods", "/kubepods/burstable", POD)
    assert [kernel.read(path, "cgroup.subtree_control") for path in paths] == [
        "cpu cpuset memory pids",
        "cpu cpuset memory pids",
        "cpu memory pids",
        "",
    ]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("controller", "field", "unknown"),
    [
        ("cpu", "cpu_quota_us", None),
        ("cpuset", "cpus", None),
        ("memory", "memory_max", None),
        ("pids", "pids_max", None),
        ("hugetlb", "hugepages", {}),
    ],
)
def test_a_missing_controller_is_reported_and_the_rest_is_set(
    boot, layout, controller, field, unknown
):
    mounts = {
        name: has for name, has in LAYOUTS[layout].items() if controller not in name.split(",")
    }
    kernel = boot(mounts, without=[controller])
    tree = kernel.tree()
    (reason,) = tree.ensure(POD, ALL_THAT_FITS[kernel.version]).skipped
    assert (reason.code, reason.facts) == ("missing-controller", {"controller": controller})
    assert getattr(tree.read(POD), field) == unknown
    rest = {n: text for n, text in FILES[kernel.version].items() if n.split(".")[0] != controller}
    assert {name: kernel.read(POD, name) for name in rest} == rest


@pytest.mark.parametrize(
    ("layout", "file"),
    [
        pytest.param("v1", MEMORY_AND_SWAP, id="v1 without swap accounting"),
        pytest.param("v2", "memory.swap.max", id="v2 without swap accounting"),
        pytest.param("v2", "memory.oom.group", id="before Linux 4.19"),
        pytest.param("v1", "hugetlb.2MB.rsvd.limit_in_bytes", id="v1 before Linux 5.7"),
        pytest.param("v2", "hugetlb.2MB.rsvd.max", id="v2 before Linux 5.7"),
    ],
)
def test_a_file_that_the_kernel_lacks_is_reported_and_never_made(boot, layout, file):
    kernel = boot(layout, without=[file])
    first, second = (kernel.tree().ensure(POD, ALL_THAT_FITS[kernel.version]) for _ in range(2))
    for done in (first, second):
        (reason,) = done.skipped
        assert (reason.code, reason.facts) == ("missing-file", {"file": file, "path": POD})
        assert file not in [step.file for step in done]
    assert not second
    assert list(kernel.host.cgroup.rglob(file)) == []


def test_swap_that_is_not_counted_reads_as_unknown(kernel):
    kernel.tree().ensure(POD)
    kernel.file(POD, MEMORY_AND_SWAP if kernel.version == 1 else "memory.swap.max").unlink()
    assert kernel.tree().read(POD).swap_max is None


def test_a_malformed_limit_is_named_and_quoted(kernel):
    tree, name = kernel.tree(), MEMORY if kernel.version == 1 else "memory.max"
    tree.ensure(POD)
    kernel.set(POD, name, "plenty")
    for error in (refusal(tree.read, POD), refusal(tree.plan, {POD: EVERYTHING})):
        assert str(error) == f"{kernel.file(POD, name)}: expected a number or 'max'; got 'plenty'"


@pytest.mark.parametrize(
    "call",
    [CgroupTree.read, lambda *both: CgroupTree.add_process(*both, 7)],
    ids=["read", "add_process"],
)
def test_a_cgroup_that_is_not_there_is_named(kernel, call):
    with pytest.raises(HostError) as caught:
        call(kernel.tree(), POD)
    assert (caught.value.code, caught.value.where) == ("no-such-cgroup", (POD,))


def test_pods_are_listed_at_all_three_levels_and_nothing_else_is(kernel):
    tree = kernel.tree()
    for name in ("pod1", "burstable/pod2/pod9", "besteffort/pod3", "other/pod8", "monitoring"):
        tree.ensure(f"kubepods/{name}")
    assert tree.pods() == [
        ("1", CgroupName("kubepods", "pod1")),
        ("2", CgroupName("kubepods", "burstable", "pod2")),
        ("3", CgroupName("kubepods", "besteffort", "pod3")),
    ]


def test_a_process_joins_every_hierarchy_that_has_the_cgroup(kernel):
    tree = kernel.tree()
    tree.ensure(POD)
    tree.ensure("kubepods/pod2")
    tree.add_process("kubepods/pod2", 41)
    tree.add_process("kubepods/pod2", 42)
    tree.add_process(POD, 42)
    joined = [(each / "cgroup.procs").read_text() for each in kernel.directories(POD)]
    assert joined == ["42\n"] * {"v1": 5, "hybrid": 6, "v2": 1}[tree.layout]
    assert (tree.processes("kubepods/pod2"), tree.processes("kubepods")) == ([41], [41, 42])


@pytest.mark.parametrize("pid", [0, -1, True, "42", 4.2, None])
def test_what_is_no_pid_is_never_written(boot, pid):
    kernel = boot("v2")
    kernel.tree().ensure(POD)
    assert "a process id of 1 or more" in str(refusal(kernel.tree().add_process, POD, pid))
    assert kernel.tree().processes(POD) == []


def test_v2_takes_no_process_into_a_cgroup_that_hands_controllers_down(boot):
    tree = boot("v2").tree()
    tree.ensure(POD)
    with pytest.raises(CgroupError, match=r"EBUSY.*holds processes or gives controllers"):
        tree.add_process("kubepods", 42)


def test_removal_takes_the_subtree_only_and_can_be_repeated(kernel):
    tree = kernel.tree()
    tree.ensure(f"{POD}/a/b")
    tree.ensure(f"{POD}0")
    tree.remove(POD)
    tree.remove(POD)
    assert kernel.directories(POD) == []
    assert tree.children("kubepods/burstable") == [f"{POD}0"]


def test_nothing_is_removed_while_any_hierarchy_has_a_process_below(kernel):
    tree = kernel.tree()
    tree.ensure(f"{POD}/busy")
    tree.ensure(f"{POD}/idle")
    write(kernel.directories(f"{POD}/busy")[-1] / "cgroup.procs", "42\n")
    kernel.log.clear()
    with pytest.raises(CgroupError, match="such as 42") as caught:
        tree.remove(POD)
    assert (caught.value.code, caught.value.where, kernel.log) == ("not-empty", (POD,), [])


def test_a_process_that_arrives_during_removal_stops_it(kernel):
    kernel.tree().ensure(POD)
    kernel.before_change = lambda: kernel.set(POD, "cgroup.procs", 42)
    with pytest.raises(CgroupError, match=r"pod1: cannot remove it: EBUSY.*still has processes"):
        kernel.tree().remove(POD)


@pytest.mark.parametrize(
    ("name", "values", "file", "code", "says"),
    [
        ("a/b", {"cpu_quota_us": 60_000}, QUOTA, "EINVAL", "'60000'.*may not exceed a parent's"),
        ("a", {"cpu_quota_us": 10_000}, QUOTA, "EINVAL", "'10000'.*or be under a child's"),
        ("a/b", {"cpus": "0-2"}, "cpuset.cpus", "EACCES", "'0-2'.*parent must have those CPUs"),
        ("a", {"cpus": "0"}, "cpuset.cpus", "EBUSY", "'0'.*a child cgroup has CPUs outside"),
        ("a", {"cpus": "0-8"}, "cpuset.cpus", "EINVAL", "'0-8'.*offline"),
    ],
)
def test_what_v1_cannot_hold_is_explained(boot, name, values, file, code, says):
    kernel = boot("v1")
    tree, start = (
        kernel.tree("a"),
        CgroupValues(cpu_quota_us=50_000, cpus="0-1", memory_max=Mi, swap_max=Mi),
    )
    tree.apply(tree.plan({"a": start, "a/b": start}))
    with pytest.raises(CgroupError, match=says) as caught:
        tree.ensure(name, CgroupValues(**values))
    assert (caught.value.code, caught.value.where) == (code, (str(kernel.file(name, file)),))


@pytest.mark.parametrize("file", ["pids.max", "hugetlb.2MB.max"])
def test_a_cgroup_that_goes_between_plan_and_apply_is_an_error(boot, file):
    kernel = boot("v2")
    tree = kernel.tree()
    tree.ensure(POD, EVERYTHING)
    plan = tree.plan(
        {
            POD: CgroupValues(pids_max=1)
            if file == "pids.max"
            else CgroupValues(hugepages={2 * Mi: 0})
        }
    )
    kernel.vanish(POD)
    with pytest.raises(CgroupError, match=rf"{file}: .*ENOENT.*the cgroup has gone"):
        tree.apply(plan)


def test_a_process_that_has_exited_is_explained(kernel):
    kernel.tree().ensure(POD)
    kernel.before_change = lambda: refuse(errno.ESRCH)
    with pytest.raises(CgroupError, match=r"'42': ESRCH.*the process has exited"):
        kernel.tree().add_process(POD, 42)


def test_v1_says_which_values_only_v2_has(boot):
    skipped = boot("v1").tree().ensure(POD, EVERYTHING).skipped
    files = ["memory.high", "memory.min", "memory.low", "memory.oom.group"]
    assert [(each.code, each.facts["file"]) for each in skipped] == [
        ("missing-file", f) for f in files
    ]


@pytest.mark.parametrize(
    "change", [{"cpu_period_us": 100_000}, {"memory_max": 200 * Mi}, {"swap_max": Mi}], ids=str
)
def test_one_value_of_a_pair_changes_alone(kernel, change):
    tree = kernel.tree()
    tree.ensure(POD, EVERYTHING)
    before = tree.read(POD)
    tree.ensure(POD, CgroupValues(**change))
    assert tree.read(POD) == attrs.evolve(before, **change)
