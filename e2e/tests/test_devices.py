"""Real disks, udev and PCI devices, in a guest with two virtio disks and two NUMA nodes."""

import os
import stat
import subprocess
import threading
import time
from pathlib import Path

import pytest

from nodekit import CPUSet, HostError, cpumanager, devices

SHORT = "data"
# A virtio serial holds 20 characters, so the guest's second disk has the start of this id.
LONG = "6f1c2a9e-53b7-4d08-a1c4-0e9b7d3f5a21"
LINKS = [pattern for pattern in devices.DISK_PATTERNS if "=" not in pattern]
PROPERTIES = [pattern for pattern in devices.DISK_PATTERNS if "=" in pattern]
VIRTIO_BLOCK = Path("/sys/bus/virtio/drivers/virtio_blk")


def run(*command):
    subprocess.run(command, check=True)


def in_sysfs(disk):
    return Path("/sys/block", disk.path.name)


@pytest.mark.parametrize("volume_id", [SHORT, LONG])
@pytest.mark.parametrize(
    "patterns", [LINKS, PROPERTIES, devices.DISK_PATTERNS], ids=["links", "udev", "both"]
)
def test_a_disk_is_found_by_its_serial(volume_id, patterns):
    disk = devices.find_disk(volume_id, patterns=patterns)
    print(disk)
    assert stat.S_ISBLK(disk.path.stat().st_mode)
    assert (in_sysfs(disk) / "serial").read_text() == volume_id[:20]
    assert {"=" in each for each in disk.matched} == {"=" in each for each in patterns}


def test_a_glob_is_only_text_to_udev():
    with pytest.raises(HostError) as caught:
        devices.find_disk("dat*")
    assert caught.value.code == "disk-not-found"


def test_the_namespaces_of_one_nvme_controller_share_a_serial_and_are_an_error():
    with pytest.raises(HostError) as caught:
        devices.find_disk("lab")
    print(caught.value)
    assert caught.value.code == "ambiguous-disk"


def test_a_disk_is_found_under_a_daemonset_s_mount(tmp_path):
    for name in ("dev", "sys"):
        (tmp_path / name).mkdir()
        run("mount", "--bind", f"/{name}", tmp_path / name)
    try:
        disk = devices.find_disk(LONG, host=tmp_path)
        assert disk.device == devices.find_disk(LONG).device
        assert disk.path == tmp_path / "dev" / disk.path.name
        assert devices.discover_pci(tmp_path) == devices.discover_pci()
    finally:
        run("umount", tmp_path / "dev", tmp_path / "sys")


def test_udev_wakes_a_wait_that_is_not_polling():
    name = (in_sysfs(devices.find_disk(SHORT)) / "device").resolve().name
    (VIRTIO_BLOCK / "unbind").write_text(name)
    run("udevadm", "settle")
    with pytest.raises(HostError):
        devices.find_disk(SHORT)
    plug = threading.Timer(2, (VIRTIO_BLOCK / "bind").write_text, [name])
    start = time.monotonic()
    plug.start()
    disk = devices.find_disk(SHORT, timeout="5m", interval="24h")
    waited = time.monotonic() - start
    plug.join()
    print(f"{disk}, {waited - 2:.2f} s after it was plugged in")
    assert waited < 300  # Otherwise it was the last look, at the deadline, that found it.


def test_a_partition_is_not_a_match():
    disk = devices.find_disk(SHORT, timeout="1m")
    entry = bytes([0, 0, 0, 0, 0x83, 0, 0, 0]) + (2048).to_bytes(4, "little") * 2
    disk.path.write_bytes(bytes(446) + entry.ljust(64, b"\0") + b"\x55\xaa")
    name = (in_sysfs(disk) / "device").resolve().name
    for action in ("unbind", "bind"):
        run("udevadm", "settle")
        (VIRTIO_BLOCK / action).write_text(name)
    run("udevadm", "wait", "--settle", "--timeout=60", f"/dev/disk/by-id/virtio-{SHORT}-part1")
    assert in_sysfs(devices.find_disk(SHORT)).is_dir()
    with pytest.raises(HostError) as caught:
        devices.find_disk(f"{SHORT}-part1")
    assert caught.value.code == "disk-not-found"


def test_the_pci_devices_are_those_that_udev_lists():
    import pyudev

    found = devices.discover_pci()
    print(*found, sep="\n")
    assert {
        (each.address, f"{each.vendor_id:04X}:{each.device_id:04X}", each.driver) for each in found
    } == {
        (each.sys_name, each.properties["PCI_ID"], each.driver)
        for each in pyudev.Context().list_devices(subsystem="pci")
    }
    drivers = [each.driver for each in devices.discover_pci(kind="storage")]
    assert (drivers.count("nvme"), drivers.count("virtio-pci")) == (1, 2)
    # QEMU's root bus belongs to no node.
    assert {(each.numa_node, each.local_cpus) for each in found} == {
        (None, CPUSet(range(os.cpu_count())))
    }


def test_cpus_follow_a_real_device_to_its_node():
    address = devices.discover_pci(kind="storage", vendor_id="1af4")[0].address
    # The kernel lets root supply the node that the firmware left out.
    Path("/sys/bus/pci/devices", address, "numa_node").write_text("1")
    (device,) = [each for each in devices.discover_pci() if each.numa_node == 1]
    ledger = devices.Ledger()
    ledger.register("example.com/disk", [device])
    machine = cpumanager.discover_topology()
    settings = cpumanager.Settings(policy="static", reserved_cpus="0", topology_policy="restricted")
    manager = cpumanager.CPUManager(machine, settings, providers=[ledger])
    limits = {"cpu": 1, "memory": "1Mi", "example.com/disk": 1}
    containers = [{"name": "app", "resources": {"limits": limits}}]
    pod = {"metadata": {"name": "db"}, "spec": {"containers": containers}}
    allocation = ledger.admit(pod, cpu_manager=manager)
    print(allocation)
    assert allocation.cpus["app"] <= device.local_cpus == machine.numa_nodes[1]
