"""What a host's cgroup tree shows about how it is managed. `None` means that it shows nothing."""

from __future__ import annotations

import bisect
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from nodekit._host import Host, HostLike, as_host
from nodekit._support import kernel, scalars
from nodekit.cgroups._cpu import MAX_SHARES, MIN_SHARES, WeightFormula, shares_to_weight
from nodekit.cgroups._names import KUBEPODS, CgroupName, Driver

_V1_MOUNTS = ("memory", "cpu", "cpu,cpuacct", "cpuacct,cpu", "pids")


def detect_version(host: HostLike = "/") -> int | None:
    """Return 1 or 2. A hybrid layout is 1, since its controllers are."""
    names = kernel.list_directory(as_host(host).cgroup)
    if "cgroup.controllers" in names:
        return 2
    return 1 if any(mount in names for mount in _V1_MOUNTS) else None


def detect_driver(host: HostLike = "/", *, kubepods: CgroupName = KUBEPODS) -> Driver | None:
    """Return the driver whose `kubepods` tree exists. Of two, it is the one with more pods."""
    host = as_host(host)
    pods = {
        driver: sum(1 for _ in _pod_directories(host.cgroup / mount, kubepods, driver))
        for driver in Driver
        for mount in ("", *_V1_MOUNTS)[::-1]
        if os.path.isdir(f"{host.cgroup / mount}{kubepods.path(driver)}")
    }
    if len(set(pods.values())) < len(pods):
        return None
    return max(pods, key=pods.__getitem__, default=None)


def detect_weight_formula(
    host: HostLike = "/", *, kubepods: CgroupName = KUBEPODS
) -> WeightFormula | None:
    """Return the formula that the runtime used for the containers of a v2 host.

    A pod's shares are usually the sum of its containers', and its own weight is always linear.
    Each pod whose containers add up under just one formula is a vote for that one.
    """
    votes: Counter[WeightFormula] = Counter()
    for driver in Driver:
        for pod in _pod_directories(as_host(host).cgroup, kubepods, driver):
            # CRI-O's monitor has a cgroup beside each container, with a weight of its own.
            children = (pod / name for name in kernel.subdirectories(pod) if "conmon" not in name)
            weights = list(filter(None, map(_read_weight, children)))
            if weights and (pod_weight := _read_weight(pod)):
                fitting = [f for f in WeightFormula if _adds_up(weights, pod_weight, f)]
                votes.update(fitting if len(fitting) == 1 else ())
    if votes[WeightFormula.LINEAR] == votes[WeightFormula.QUADRATIC]:
        return None
    return votes.most_common(1)[0][0]


def detect_swap_accounting(host: Host) -> bool | None:
    """Return whether the memory controller counts swap, without which swap cannot be limited."""
    # The root of v2 has no limit files, so look one level down.
    groups = (host.cgroup / name for name in kernel.subdirectories(host.cgroup))
    for files in map(kernel.list_directory, groups):
        if "memory.max" in files or "memory.limit_in_bytes" in files:
            return "memory.swap.max" in files or "memory.memsw.limit_in_bytes" in files
    return None


def _pod_directories(mount: Path, kubepods: CgroupName, driver: Driver) -> Iterator[Path]:
    for level in (kubepods, kubepods / "burstable", kubepods / "besteffort"):
        path = level.path(driver)
        for child in kernel.subdirectories(f"{mount}{path}"):
            if CgroupName.from_path(f"{path}/{child}", driver).pod_uid(kubepods):
                yield Path(f"{mount}{path}", child)


def _read_weight(cgroup: Path) -> int | None:
    return kernel.read(cgroup / "cpu.weight", scalars.integer)


def _adds_up(container_weights: Sequence[int], pod_weight: int, formula: WeightFormula) -> bool:
    pod = _shares_behind(pod_weight, WeightFormula.LINEAR)
    containers = [_shares_behind(weight, formula) for weight in container_weights]
    # A container that requests nothing still gets the minimum, which the pod does not count.
    least = sum(shares.start - MIN_SHARES for shares in containers)
    most = sum(shares.stop for shares in containers)
    return least < pod.stop and pod.start <= most


def _shares_behind(weight: int, formula: WeightFormula) -> range:
    def weigh(shares: int) -> int:
        return shares_to_weight(shares, formula=formula)

    every = range(MIN_SHARES, MAX_SHARES + 1)
    return every[
        bisect.bisect_left(every, weight, key=weigh) : bisect.bisect(every, weight, key=weigh)
    ]
