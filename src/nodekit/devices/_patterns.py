"""The names under which a volume id reaches a guest."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from nodekit._errors import expected

DISK_PATTERNS: tuple[str, ...] = (
    # A virtio serial has room for 20 characters. QEMU's SCSI disks cut theirs in some versions.
    "virtio-{id}",
    "virtio-{id:.20}",
    "scsi-0QEMU_QEMU_HARDDISK_{id}",
    "scsi-0QEMU_QEMU_HARDDISK_{id:.20}",
    "wwn-0x{compact}",  # ESXi
    "nvme-Amazon_Elastic_Block_Store_{compact}",
    "nvme-Amazon_Elastic_Block_Store_{compact}_1",  # Newer udev adds the namespace.
    "nvme-QEMU_NVMe_Ctrl_{id:.20}",
    "nvme-QEMU_NVMe_Ctrl_{id:.20}_1",
    "ID_SERIAL={id}",
    "ID_SERIAL={id:.20}",
    "ID_SERIAL_SHORT={id}",
    "ID_SERIAL_SHORT={id:.20}",
    "ID_SCSI_SERIAL={id}",
    "ID_WWN_WITH_EXTENSION=0x{compact}",
)
"""Names in /dev/disk/by-id, and udev properties as `KEY=VALUE`."""

_FIELD = re.compile(r"\{(?:id|compact)(?::\.[1-9][0-9]{0,2})?\}")
_PATTERN = re.compile(rf"(?:([A-Za-z0-9_]+)=)?((?:[^{{}}/=]*{_FIELD.pattern})+[^{{}}/=]*)")


class Wanted(NamedTuple):
    """Texts to compare with what the host has. None is ever used as a path or a glob."""

    links: list[str]
    properties: list[tuple[str, str]]


def expand(volume_id: str, patterns: Iterable[str]) -> Wanted:
    if not isinstance(volume_id, str) or not volume_id.strip("- \t\r\n"):
        raise expected("a volume id, as text", volume_id, code="bad-volume-id")
    is_list = isinstance(patterns, Iterable) and not isinstance(patterns, str)
    if not is_list or not (patterns := list(patterns)):
        raise expected("a list of one or more patterns", patterns, code="bad-pattern")
    links, properties = [], []
    for pattern in patterns:
        if not isinstance(pattern, str) or not (match := _PATTERN.fullmatch(pattern)):
            what = "a link's name or KEY=VALUE, with {id}, {compact} or a cut such as {id:.20}"
            raise expected(what, pattern, code="bad-pattern")
        text = match[2].format(id=volume_id, compact=volume_id.replace("-", "").lower())
        if match[1]:
            properties.append((match[1], text))
        else:
            links.append(text)
    return Wanted(list(dict.fromkeys(links)), list(dict.fromkeys(properties)))
