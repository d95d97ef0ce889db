"""What a kernel would show of a tree of cgroups, as path to content."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import attrs

from nodekit._cpuset import CPUSet
from nodekit.testing._load import Load

_MOUNT = "sys/fs/cgroup"
_V1_HIERARCHIES = ("cpu,cpuacct", "cpuset", "memory", "pids")
_V1_NO_LIMIT = "9223372036854771712"
_V2_CONTROLLERS = "cpuset cpu memory pids"
_UNSET = {
    1: {
        "cpu.shares": "1024",
        "cpu.cfs_quota_us": "-1",
        "cpu.cfs_period_us": "100000",
        "cpuset.mems": "0",
        "memory.limit_in_bytes": _V1_NO_LIMIT,
        "memory.memsw.limit_in_bytes": _V1_NO_LIMIT,
        "pids.max": "max",
    },
    2: {
        "cpu.weight": "100",
        "cpu.max": "max 100000",
        "cpuset.cpus": "",
        "memory.max": "max",
        "memory.high": "max",
        "memory.min": "0",
        "memory.low": "0",
        "memory.swap.max": "max",
        "memory.oom.group": "0",
        "pids.max": "max",
    },
}
_ON_V2_ROOT = ("cpu.stat", "memory.stat", "memory.pressure", "cpuset.cpus.effective")


@attrs.frozen(kw_only=True)
class Group:
    settings: Mapping[str, str] = attrs.field(factory=dict)
    load: Load = attrs.field(factory=Load)
    """Its own, without its children's."""
    pids: Sequence[int] = ()


def cgroup_files(groups: Mapping[str, Group], version: int, online: CPUSet) -> dict[str, str]:
    """Ancestors that are not given are made too, and count the load below them."""
    totals: dict[str, Load] = defaultdict(Load)
    for path, group in groups.items():
        for each in _lineage(path):
            totals[each] += group.load
    files: dict[str, str] = {}
    for path, load in totals.items():
        group = groups.get(path) or Group()
        lay_out = _on_v1 if version == 1 else _on_v2
        files |= lay_out(path, group, load, str(online))
    return files


def membership(path: str, version: int) -> str:
    """The content of `/proc/PID/cgroup`."""
    if version == 2:
        return f"0::{path}"
    return "\n".join(f"{n}:{name}:{path}" for n, name in enumerate(_V1_HIERARCHIES, 1))


def _lineage(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]
    yield ""


def _on_v2(path: str, group: Group, load: Load, online: str) -> dict[str, str]:
    averages = " ".join(f"avg{span}={load.pressure_percent:.2f}" for span in (10, 60, 300))
    files = {
        **_UNSET[2],
        **group.settings,
        "cpuset.cpus.effective": group.settings.get("cpuset.cpus") or online,
        "cpu.stat": _counters(usage_usec=load.cpu_ns // 1000),
        "memory.current": str(load.working_set_bytes + load.cache_bytes),
        "memory.stat": _counters(
            anon=load.working_set_bytes,
            file=load.cache_bytes,
            inactive_file=load.cache_bytes,
            active_file=0,
            pgscan=load.pages_scanned,
        ),
        "memory.events": _counters(oom_kill=load.oom_kills),
        "memory.pressure": f"some {averages} total=0\nfull {averages} total=0",
        "memory.swap.current": str(load.swap_usage_bytes),
        "pids.current": str(load.processes),
    }
    if not path:
        files = {name: files[name] for name in _ON_V2_ROOT}
    files["cgroup.procs"] = "\n".join(map(str, group.pids))
    files["cgroup.controllers"] = _V2_CONTROLLERS
    files["cgroup.subtree_control"] = "" if group.pids else _V2_CONTROLLERS
    return {f"{_MOUNT}{path}/{name}": text for name, text in files.items()}


def _on_v1(path: str, group: Group, load: Load, online: str) -> dict[str, str]:
    files = {
        **_UNSET[1],
        "cpuset.cpus": online,
        **group.settings,
        "cpu.stat": _counters(nr_periods=0, nr_throttled=0, throttled_time=0),
        "cpuacct.usage": str(load.cpu_ns),
        "memory.usage_in_bytes": str(load.working_set_bytes + load.cache_bytes),
        "memory.stat": _counters(
            total_rss=load.working_set_bytes,
            total_swap=load.swap_usage_bytes,
            total_inactive_file=load.cache_bytes,
            total_active_file=0,
        ),
        "memory.oom_control": _counters(oom_kill=load.oom_kills),
        "pids.current": str(load.processes),
    }
    placed = {}
    for hierarchy in _V1_HIERARCHIES:
        directory = f"{_MOUNT}/{hierarchy}{path}"
        placed[f"{directory}/cgroup.procs"] = "\n".join(map(str, group.pids))
        for name, text in files.items():
            if name.partition(".")[0] in hierarchy.split(",") and (path or hierarchy != "pids"):
                is_unlimited = hierarchy == "memory" and text == "-1"
                placed[f"{directory}/{name}"] = _V1_NO_LIMIT if is_unlimited else text
    return placed


def _counters(**numbers: int) -> str:
    return "\n".join(f"{key} {number}" for key, number in numbers.items())
