import json

import pytest

from nodekit import CPUSet, HostError, cpumanager
from nodekit.devices import Ledger, device_hints, discover_pci
from nodekit.testing import pod
from tests.builders import refusal
from tests.sysfs import sysfs, write_files


def plug(root, address, *, code="0x030200", vendor="0x10de", node=0, cpus="0-3", **links):
    place = f"sys/devices/pci0000:00/{address}"
    files = {"vendor": vendor, "device": "0x20b0", "class": code}
    files |= {"numa_node": node, "local_cpulist": cpus}
    write_files(root, {f"{place}/{name}": value for name, value in files.items()})
    for name, target in links.items():
        (root / place / name).symlink_to(f"../{target}")
    (root / "sys/bus/pci/devices").mkdir(parents=True, exist_ok=True)
    (root / "sys/bus/pci/devices" / address).symlink_to(f"../../../devices/pci0000:00/{address}")


def test_a_device_has_its_node_and_local_cpus(tmp_path):
    plug(tmp_path, "0000:3b:00.1", node=1, cpus="4-7", driver="nvidia", physfn="0000:3b:00.0")
    (gpu,) = discover_pci(tmp_path)
    assert str(gpu) == "0000:3b:00.1 gpu 10de:20b0 (nvidia) on NUMA node 1, near CPUs 4-7"
    assert (gpu.numa_node, gpu.local_cpus) == (1, CPUSet("4-7"))
    assert json.loads(json.dumps(gpu.to_dict()))["physical_function"] == "0000:3b:00.0"


@pytest.mark.parametrize("node", [-1, None], ids=["-1", "a kernel without NUMA"])
def test_an_unknown_node_gives_no_preference(tmp_path, node):
    plug(tmp_path, "0000:3b:00.0", node=node, cpus=None)
    (gpu,) = discover_pci(tmp_path)
    assert (gpu.numa_node, device_hints([gpu])) == (None, None)
    assert str(gpu).endswith("(no driver) on an unknown NUMA node")


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("0x030000", "gpu"),
        ("0x030200", "gpu"),
        ("0x020000", "nic"),
        ("0x0c0600", "nic"),
        ("0x120000", "accelerator"),
        ("0x010802", "storage"),
        ("0x0c0330", "other"),
    ],
)
def test_the_class_gives_the_kind(tmp_path, code, kind):
    plug(tmp_path, "0000:00:01.0", code=code)
    plug(tmp_path, "0000:00:02.0", code="0x010000" if kind == "other" else "0x060000")
    assert [each.address for each in discover_pci(tmp_path, kind=kind)] == ["0000:00:01.0"]


@pytest.mark.parametrize("vendor", [0x10DE, "10de", "0x10DE"])
def test_one_vendor_s_devices_come_in_order_of_address(tmp_path, vendor):
    for address in ("10000:01:00.0", "c000:00:00.0"):
        plug(tmp_path, address)
    plug(tmp_path, "0000:02:00.0", vendor="0x1a03")
    found = discover_pci(tmp_path, vendor_id=vendor)
    assert [each.address for each in found] == ["c000:00:00.0", "10000:01:00.0"]


def test_a_device_that_is_being_unplugged_is_left_out(tmp_path):
    plug(tmp_path, "0000:3b:00.0", code=None)
    assert discover_pci(tmp_path) == []


def test_no_bus_is_no_devices_but_no_sysfs_is_an_error(tmp_path):
    with pytest.raises(HostError, match="does not exist"):
        discover_pci(tmp_path)
    (tmp_path / "sys").mkdir()
    assert discover_pci(tmp_path) == []


@pytest.mark.parametrize(
    ("bad", "file"),
    [({"node": -2}, "numa_node"), ({"vendor": "x"}, "vendor"), ({"cpus": "x"}, "local_cpulist")],
)
def test_a_malformed_file_is_named(tmp_path, bad, file):
    plug(tmp_path, "0000:3b:00.0", **bad)
    assert refusal(discover_pci, tmp_path).where[0].endswith(f"0000:3b:00.0/{file}")


@pytest.mark.parametrize("bad", [{"kind": "GPU"}, {"vendor_id": "nvidia"}, {"vendor_id": 1 << 16}])
def test_a_bad_filter_is_refused(tmp_path, bad):
    assert "expected" in str(refusal(discover_pci, tmp_path, **bad))


@pytest.mark.parametrize("policy", ["best-effort", "restricted", "single-numa-node"])
@pytest.mark.parametrize(("node", "cpus"), [(0, "0-3"), (1, "4-7")])
def test_a_pod_s_cpus_are_on_the_numa_node_of_its_gpu(tmp_path, policy, node, cpus):
    files = sysfs("0-1 2-3 4-5 6-7", sockets="0-3 4-7", nodes={0: "0-3", 1: "4-7"})
    host = write_files(tmp_path, files)
    plug(tmp_path, "0000:af:00.0", node=node, cpus=cpus)
    ledger = Ledger()
    ledger.register("example.com/gpu", discover_pci(host, kind="gpu"))
    settings = cpumanager.Settings(policy="static", reserved_cpus="0", topology_policy=policy)
    manager = cpumanager.CPUManager(
        cpumanager.discover_topology(host), settings, providers=[ledger]
    )

    train = pod("train", limits="cpu=2 memory=1Gi example.com/gpu=1")
    allocation = ledger.admit(train, cpu_manager=manager)

    assert allocation.grants["app"]["example.com/gpu"].ids == ("0000:af:00.0",)
    assert len(allocation.cpus["app"] & cpus) == 2
    assert manager.state.cpus_for("uid-train", "app") == allocation.cpus["app"]
