"""How much a machine has, and reading that from a host."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

import attrs

from nodekit._cpuset import CPUSet
from nodekit._errors import HostError, expected
from nodekit._host import Host, HostLike, as_host
from nodekit._quantity import QuantityLike
from nodekit._support import kernel, scalars
from nodekit._support.frozen import FrozenDict
from nodekit._support.validators import between
from nodekit.cgroups._detect import detect_swap_accounting, detect_version


def _bytes(size: QuantityLike) -> int:
    return scalars.amount(size).value


def _page_counts(counts: Mapping[int, int] | Mapping[str, int]) -> Mapping[int, int]:
    return FrozenDict({_bytes(size): count for size, count in counts.items()})


@attrs.frozen(kw_only=True)
class Machine:
    """A machine's capacity. Sizes take bytes or quantities, and `None` means unknown.

    >>> Machine(cpus=8, memory_bytes="32Gi", hugepages={"2Mi": 512}).hugepages
    {2097152: 512}
    """

    cpus: int = attrs.field(converter=scalars.integer, validator=between(1))
    memory_bytes: int = attrs.field(converter=_bytes, validator=between(1))
    swap_bytes: int = attrs.field(default=0, converter=_bytes)
    storage_bytes: int | None = attrs.field(
        default=None, converter=attrs.converters.optional(_bytes)
    )
    """The size of the file system that holds the kubelet's directory."""
    max_pids: int | None = None
    hugepages: Mapping[int, int] = attrs.field(
        default=FrozenDict[int, int](), converter=_page_counts
    )
    """Each supported page size, in bytes, to the number of pages set aside."""
    page_size: int = attrs.field(default=4096, validator=between(1))
    cgroup_version: int = attrs.field(default=2, converter=scalars.integer, validator=between(1, 2))
    swap_accounting: bool = True
    """Whether the memory controller counts swap."""


def read_machine(
    host: HostLike = "/", *, cpus: int | None = None, memory_bytes: QuantityLike | None = None
) -> Machine:
    """Read a host's capacity. `cpus` and `memory_bytes` stand in for what it says.

    A recording says nothing of its file systems or page size, so those keep their defaults.

    Raises:
        HostError: If the count of CPUs or the memory size is neither given nor readable.
    """
    host = as_host(host)
    meminfo, online = host.proc / "meminfo", host.sys / "devices/system/cpu/online"
    sizes = kernel.read(meminfo, _parse_meminfo) or {}
    cpus = cpus or len(kernel.read(online, CPUSet) or ())
    memory_bytes = sizes.get("MemTotal") if memory_bytes is None else memory_bytes
    if not cpus or memory_bytes is None:
        raise HostError(
            "not found; expected the root of a Linux host, or the CPUs and memory to be given",
            code="missing-file",
            where=[str(meminfo if cpus else online)],
        )
    machine = Machine(
        cpus=cpus,
        memory_bytes=memory_bytes,
        swap_bytes=sizes.get("SwapTotal", 0),
        max_pids=_read_max_pids(host),
        hugepages=_read_hugepages(host),
        cgroup_version=detect_version(host) or 2,
        swap_accounting=detect_swap_accounting(host) is not False,
    )
    if not host.is_live:
        return machine
    page_size = os.sysconf("SC_PAGE_SIZE")
    return attrs.evolve(machine, page_size=page_size, storage_bytes=_read_storage_bytes(host))


def _parse_meminfo(text: str) -> dict[str, int]:
    lines = re.findall(r"^(\w+):\s+([0-9]{1,16}) kB\s*$", text, re.MULTILINE)
    sizes = {name: int(kib) * 1024 for name, kib in lines}
    if not sizes.get("MemTotal"):
        raise expected("a line such as 'MemTotal: 16384000 kB'", text)
    return sizes


def _read_max_pids(host: Host) -> int | None:
    paths = (host.proc / "sys/kernel" / name for name in ("pid_max", "threads-max"))
    return min(filter(None, (kernel.read(path, scalars.integer) for path in paths)), default=None)


def _read_hugepages(host: Host) -> dict[int, int]:
    pools = host.sys / "kernel/mm/hugepages"
    return {
        int(size[1]) * 1024: kernel.read(pools / name / "nr_hugepages", scalars.integer) or 0
        for name in kernel.list_directory(pools)
        if (size := re.fullmatch(r"hugepages-([1-9][0-9]{0,11})kB", name))
    }


def _read_storage_bytes(host: Host) -> int | None:
    for directory in (host.kubelet, *host.kubelet.parents):
        try:
            usage = os.statvfs(directory)
        except FileNotFoundError:
            continue  # No kubelet yet: its directory would be made on the parent's file system.
        except OSError:
            return None
        return usage.f_blocks * usage.f_frsize
    return None
