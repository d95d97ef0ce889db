"""Finding the cgroups of pods."""

from __future__ import annotations

from collections.abc import Iterator

from nodekit._pod import Pod
from nodekit.cgroups._identity import identify
from nodekit.cgroups._mounts import Mounts
from nodekit.cgroups._names import CgroupName, Driver


def pod_cgroups(
    mounts: Mounts, kubepods: CgroupName, driver: Driver
) -> Iterator[tuple[str, CgroupName, str]]:
    """Yield the UID, name and path of each pod cgroup that exists."""
    for level in (kubepods, kubepods / "burstable", kubepods / "besteffort"):
        for path in mounts.children(level.path(driver)):
            name = CgroupName.from_path(path, driver)
            # Whatever else someone has made here is not ours to report, or to remove.
            is_ours = name.parts[:-1] == level.parts and name.is_valid
            if is_ours and (uid := name.pod_uid(kubepods)) and _is_spelt_by(driver, path):
                yield uid, name, path


def container_paths(mounts: Mounts, pod_path: str, pod: Pod) -> Iterator[tuple[str, str]]:
    """Yield the name and cgroup of each container whose id is in the pod's status."""
    names = {container.id: container.name for container in pod.all_containers if container.id}
    for path in mounts.children(pod_path):
        if (found := identify(path)) and found.container_id in names:
            yield names[found.container_id], path


def _is_spelt_by(driver: Driver, path: str) -> bool:
    return driver is Driver.CGROUPFS or path.endswith(".slice")
