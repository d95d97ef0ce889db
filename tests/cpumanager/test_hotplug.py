import json
import sys

import pytest

from nodekit import CPUSet, Host, HostError
from nodekit.cpumanager import State, TopologyWatcher, _hotplug
from tests.sysfs import CPUS, sysfs, write_files
from tests.wakeups import NEVER

CORES = "0,4 1,5 2,6 3,7"
STATE = State(shared="0,3-4", assignments={"db": {"app": "1,5"}, "web": {"app": "2,6"}})


@pytest.fixture
def online(tmp_path):
    """Set which CPUs of a host that starts with 0-6 are online."""
    write_files(tmp_path, sysfs(CORES) | {f"{CPUS}/online": "0-6"})
    return lambda cpus: write_files(tmp_path, {f"{CPUS}/online": cpus})


@pytest.fixture
def watcher(tmp_path, online):
    return TopologyWatcher(tmp_path, state=lambda: STATE)


@pytest.fixture
def live(monkeypatch):
    monkeypatch.setattr(Host, "is_live", True)


@pytest.mark.parametrize(
    ("cpus", "says", "affected"),
    [
        ("0-7", "CPUs 7 came online", []),
        ("0-2,4-6", "CPUs 3 went offline", []),
        ("0-5", "CPUs 6 went offline; container app of pod web lost 6", ["web"]),
        (
            "0,3-7",
            "CPUs 7 came online; CPUs 1-2 went offline; "
            "container app of pod db lost 1; container app of pod web lost 2",
            ["db", "web"],
        ),
    ],
)
def test_a_change_is_reported_once_with_those_it_hurts(watcher, online, cpus, says, affected):
    assert watcher.step() is None
    online(cpus)
    change = watcher.step()
    assert (str(change), [held.pod_uid for held in change.affected]) == (says, affected)
    assert (change.before.cpus, change.after.cpus) == (CPUSet("0-6"), CPUSet(cpus))
    assert (watcher.topology, watcher.step()) == (change.after, None)


def test_a_change_as_json(watcher, online):
    online("0-5,7")
    document = json.loads(json.dumps(watcher.step().to_dict()))
    assert document.pop("topology")["offline_cpus"] == "6"
    affected = [{"pod_uid": "web", "container": "app", "cpus": "2,6"}]
    assert document == {"added": "7", "removed": "6", "affected": affected}


def test_the_same_cpus_rearranged(watcher, tmp_path):
    write_files(tmp_path, sysfs("0,4 1,5 2,6 3", nodes={0: "0-1,4-5", 1: "2-3,6"}))
    assert str(watcher.step()).startswith("the same CPUs are now arranged as 7 CPUs, 4 cores")
    assert watcher.topology.num_numa_nodes == 2


@pytest.mark.parametrize("options", [{}, {"state": lambda: None}], ids=["no state", "no file"])
def test_without_assignments_nobody_is_affected(tmp_path, online, options):
    watcher = TopologyWatcher(tmp_path, **options)
    assert watcher.topology.cpus == CPUSet("0-6")
    online("0")
    assert watcher.step().affected == ()


def test_a_change_is_not_lost_to_an_error(tmp_path, online):
    states = []
    watcher = TopologyWatcher(tmp_path, state=states.pop)
    online("")
    with pytest.raises(HostError):
        watcher.step()
    online("0-5")
    with pytest.raises(IndexError):
        watcher.step()
    states.append(STATE)
    assert watcher.step().removed == CPUSet("6")


def test_a_machine_caught_in_mid_change_is_reported_once_it_settles(watcher, online, monkeypatch):
    discover, moments = _hotplug.discover_topology, iter(["0-5", "0-1,3-5"])

    def while_changing(host):
        online(next(moments, "0-1,3-5"))
        return discover(host)

    monkeypatch.setattr(_hotplug, "discover_topology", while_changing)
    assert watcher.step() is None
    assert watcher.step().removed == CPUSet("2,6")


@pytest.mark.usefixtures("live")
def test_a_kernel_event_wakes_it_and_sysfs_says_what_changed(watcher, online, monitor):
    online("0-5")
    changes = iter(watcher.changes(interval=NEVER))
    assert next(changes).removed == CPUSet("6")
    online("0-7")
    monitor.ring()
    assert (next(changes).added, monitor.drained) == (CPUSet("6-7"), 1)
    assert monitor.calls == ["listen to kernel", "cpu", "node", "start"]


@pytest.mark.usefixtures("live")
def test_without_pyudev_it_polls(watcher, online, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyudev", None)
    changes = iter(watcher.changes(interval="1ms"))
    for cpus in ("0-5", "0-7"):
        online(cpus)
        assert next(changes).after.cpus == CPUSet(cpus)


def test_a_copy_of_a_hosts_files_is_not_listened_to(watcher, online, monitor):
    online("0-5")
    assert next(iter(watcher.changes(interval=NEVER))).removed == CPUSet("6")
    assert monitor.calls == []
