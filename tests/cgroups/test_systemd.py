"""The systemd driver, against a fake bus under a temporary host."""

import itertools
import sys

import pytest

from nodekit import MissingExtraError
from nodekit.cgroups import CgroupError, CgroupValues
from tests.builders import Mi
from tests.fake_kernel import FakeKernel
from tests.fake_systemd import INFINITY, FakeSystemd

POD, UNIT = "kubepods/pod1-2", "kubepods-pod1_2.slice"
PATH = f"/kubepods.slice/{UNIT}"
ACCOUNTING = {f"{name}Accounting": ("b", True) for name in ("CPU", "Memory", "Tasks")}


@pytest.fixture
def layout():
    return "v2"


@pytest.fixture
def kernel(layout, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # It keeps the socket's path short.
    with FakeKernel("a node, copied", layout) as kernel:
        yield kernel


@pytest.fixture
def systemd(kernel):
    with FakeSystemd(kernel) as systemd:
        yield systemd


@pytest.fixture
def tree(kernel):
    return kernel.tree(driver="systemd")


def verbs(kernel):
    """What happened, in order, with each run of the same verb as one."""
    return [verb for verb, _ in itertools.groupby(verb for verb, _, _ in kernel.log)]


def quota(per_second, period):
    return {"CPUQuotaPerSecUSec": per_second, "CPUQuotaPeriodUSec": period}


@pytest.mark.parametrize(
    ("layout", "values", "properties"),
    [
        ("v2", {"cpu_shares": 1024}, {"CPUWeight": 39}),
        ("hybrid", {"cpu_shares": 1024}, {"CPUShares": 1024}),
        ("v2", {"cpu_quota_us": 77_700}, quota(780_000, 100_000)),
        ("v2", {"cpu_quota_us": 25_000, "cpu_period_us": 50_000}, quota(500_000, 50_000)),
        ("hybrid", {"cpu_quota_us": 77_700, "cpu_period_us": 100_000}, quota(780_000, 100_000)),
        ("v2", {"memory_max": "100M"}, {"MemoryMax": 99_999_744}),
        ("hybrid", {"memory_max": Mi, "swap_max": Mi, "cpus": "1"}, {"MemoryLimit": Mi}),
        (
            "v2",
            {"memory_high": 3 * Mi, "memory_low": 2 * Mi, "memory_min": Mi, "swap_max": 0},
            {"MemoryHigh": 3 * Mi, "MemoryLow": 2 * Mi, "MemoryMin": Mi, "MemorySwapMax": 0},
        ),
        ("v2", {"pids_max": 300, "hugepages": {2 * Mi: 0}}, {"TasksMax": 300}),
        (
            "v2",
            {"cpu_quota_us": -1, "memory_max": -1, "pids_max": -1},
            dict.fromkeys(["CPUQuotaPerSecUSec", "MemoryMax", "TasksMax"], INFINITY),
        ),
    ],
    ids=str,
)
def test_the_properties_that_systemd_is_sent(kernel, systemd, tree, values, properties):
    wanted = {POD: CgroupValues(**values)}
    tree.apply(tree.plan(wanted))
    ((unit, (until_next_boot, sent)),) = (e[1:] for e in kernel.log if e[0] == "SetUnitProperties")
    assert (unit, until_next_boot) == (UNIT, True)
    assert dict(sent) == {name: ("t", number) for name, number in properties.items()}
    assert not tree.plan(wanted)


def test_cpus_are_sent_as_a_mask(systemd, tree):
    tree.ensure(POD, CgroupValues(cpus="0,2-3"))
    assert systemd.units[UNIT]["AllowedCPUs"] == ("ay", bytes([0b1101]))


def test_the_file_gets_the_quota_that_systemd_would_write_at_a_reload(kernel, systemd, tree):
    tree.ensure(POD, CgroupValues(cpu_quota_us=77_700))
    assert kernel.read(PATH, "cpu.max") == "78000 100000"


@pytest.mark.parametrize("layout", ["hybrid", "v2"])
def test_slices_start_from_the_top_and_systemd_hears_before_any_write(kernel, systemd, tree):
    tree.ensure(POD, CgroupValues(pids_max=5))
    starting = ["StartTransientUnit", "ListJobs", "mkdir"]
    assert verbs(kernel) == [*starting, *starting, "SetUnitProperties", "write"]
    assert list(systemd.units) == ["kubepods.slice", UNIT]
    assert systemd.units["kubepods.slice"] == {"DefaultDependencies": ("b", False), **ACCOUNTING}
    kernel.log.clear()
    tree.ensure(POD, CgroupValues(pids_max=5))
    assert kernel.log == []


def test_a_slice_that_fails_to_start_is_not_made_behind_systemds_back(systemd, tree):
    systemd.jobs_succeed = False
    with pytest.raises(CgroupError, match="did not make its cgroup"):
        tree.ensure("kubepods")
    assert not tree.exists("kubepods")


def test_a_job_is_waited_for(kernel, systemd, tree):
    systemd.job_polls = 2
    tree.ensure("kubepods")
    assert [verb for verb, _, _ in kernel.log[1:5]] == ["ListJobs"] * 3 + ["mkdir"]


def test_a_unit_that_exists_is_started_and_keeps_its_properties(kernel, systemd, tree):
    systemd.units["kubepods.slice"] = {"IOWeight": ("t", 7)}
    tree.ensure("kubepods")
    assert verbs(kernel)[:3] == ["StartTransientUnit", "SetUnitProperties", "StartUnit"]
    assert systemd.units["kubepods.slice"] == {"IOWeight": ("t", 7), **ACCOUNTING}
    assert tree.exists("kubepods")


@pytest.mark.parametrize("method", ["StartTransientUnit", "ListJobs", "SetUnitProperties"])
@pytest.mark.parametrize(
    ("answer", "code", "says"),
    [
        pytest.param("DBus.Error.AccessDenied", "systemd", "No, not.*AccessDenied", id="a refusal"),
        pytest.param(None, "no-systemd", "cannot reach systemd for kubepods", id="a hang-up"),
    ],
)
def test_after_a_failure_nothing_is_written_and_the_next_plan_converges(
    kernel, systemd, tree, method, answer, code, says
):
    systemd.errors[method] = answer
    with pytest.raises(CgroupError, match=says) as caught:
        tree.ensure(POD, CgroupValues(pids_max=5))
    assert caught.value.code == code
    assert "write" not in verbs(kernel)
    systemd.errors.clear()
    tree.ensure(POD, CgroupValues(pids_max=5))
    assert (systemd.units[UNIT]["TasksMax"], kernel.read(PATH, "pids.max")) == (("t", 5), "5")


@pytest.mark.parametrize("layout", ["hybrid", "v2"])
def test_systemd_is_not_told_a_memory_limit_below_usage(kernel, systemd, tree):
    tree.ensure(POD)
    small = CgroupValues(memory_max=Mi, pids_max=5)
    planned_while_idle = tree.plan({POD: small})
    kernel.use_memory(PATH, 2 * Mi)
    with pytest.raises(CgroupError, match="has grown to 2Mi"):
        tree.apply(planned_while_idle)
    tree.ensure(POD, small)
    assert systemd.units[UNIT].keys() - ACCOUNTING.keys() == {"DefaultDependencies", "TasksMax"}


def test_a_process_gets_a_scope_below_the_slice(systemd, tree):
    tree.ensure(POD)
    tree.add_process(POD, 42)
    (scope,) = (properties for unit, properties in systemd.units.items() if unit.endswith(".scope"))
    assert (scope["Slice"], scope["PIDs"]) == (("s", UNIT), ("au", [42]))
    assert scope["TasksMax"] == ("t", INFINITY)


def test_a_slice_is_stopped_only_once_its_cgroup_has_gone(kernel, systemd, tree):
    tree.ensure(POD)
    kernel.log.clear()
    tree.remove(POD)
    assert verbs(kernel) == ["rmdir", "StopUnit", "ListJobs"]
    tree.remove(POD)
    assert list(systemd.units) == ["kubepods.slice"]


def test_a_slice_that_gains_a_process_is_never_stopped(kernel, systemd, tree):
    tree.ensure(POD)
    kernel.before_change = lambda: kernel.set(PATH, "cgroup.procs", 42)
    with pytest.raises(CgroupError, match="EBUSY"):
        tree.remove(POD)
    assert "StopUnit" not in verbs(kernel)


def test_a_refusal_to_stop_names_the_unit(systemd, tree):
    tree.ensure(POD)
    systemd.errors["StopUnit"] = "DBus.Error.AccessDenied"
    with pytest.raises(CgroupError, match=f"^{UNIT}: systemd refused"):
        tree.remove(POD)


def test_a_bus_that_rejects_the_user(systemd, tree):
    systemd.greeting = b"REJECTED EXTERNAL"
    with pytest.raises(CgroupError, match=r"cannot reach systemd.*REJECTED"):
        tree.ensure(POD)


def test_without_a_bus_the_hosts_socket_is_named_and_nothing_changes(kernel, tree):
    with pytest.raises(CgroupError) as caught:
        tree.ensure(POD)
    socket = str(kernel.host.root / "run/dbus/system_bus_socket")
    assert (caught.value.code, caught.value.where, kernel.log) == ("no-systemd", (socket,), [])


def test_without_the_extra_a_plan_prints_but_cannot_be_applied(kernel, tree, monkeypatch):
    for module in ("jeepney", "jeepney.io.blocking"):
        monkeypatch.setitem(sys.modules, module, None)
    plan = tree.plan({"kubepods": CgroupValues(cpus="0-1", pids_max=5)})
    assert str(plan.steps[1]) == "tell systemd kubepods.slice: TasksMax=5 AllowedCPUs=0-1"
    assert plan.to_dict()["steps"][1] == {
        "action": "tell-systemd",
        "path": "/kubepods.slice",
        "properties": {"TasksMax": "5", "AllowedCPUs": "0-1"},
    }
    with pytest.raises(MissingExtraError, match=r"install nodekit\[systemd\]"):
        tree.apply(plan)
    assert kernel.log == []


def test_the_bus_is_found_under_a_root_that_is_not_ascii(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with FakeKernel("nœud", "v2") as kernel, FakeSystemd(kernel) as systemd:
        kernel.tree(driver="systemd").ensure("kubepods")
    assert list(systemd.units) == ["kubepods.slice"]
