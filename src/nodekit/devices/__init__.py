"""Disks by volume id, PCI devices and their NUMA nodes, and a ledger of extended resources."""

from typing import TYPE_CHECKING

from nodekit._support.lazy import lazy_exports

__all__ = [
    "DISK_PATTERNS",
    "Allocation",
    "Device",
    "DeviceLike",
    "Disk",
    "Grant",
    "Ledger",
    "PCIDevice",
    "PCIKind",
    "ResourceStatus",
    "device_hints",
    "discover_pci",
    "find_disk",
]

if TYPE_CHECKING:
    from nodekit.devices._allocation import Allocation, Grant
    from nodekit.devices._device import Device, DeviceLike, device_hints
    from nodekit.devices._disks import Disk, find_disk
    from nodekit.devices._ledger import Ledger
    from nodekit.devices._patterns import DISK_PATTERNS
    from nodekit.devices._pci import PCIDevice, PCIKind, discover_pci
    from nodekit.devices._resource import ResourceStatus
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        "._patterns",
        "._pci",
        "._disks",
        "._device",
        "._resource",
        "._allocation",
        "._ledger",
    )
