"""A stats pass over the pods of a cgroup tree on disk, copied from a recorded node."""

import os
import shutil
import tempfile
from pathlib import Path

from cgroupspy import trees

from benchmarks.harness import Figure, bare_reads, check, measure
from nodekit import Host, cgroups
from tests.archives import unpack
from tests.recordings import Recording

LEVEL = "kubepods/burstable"
TEMPLATE = "pod270d05e128a8ba388851da5d75285cbd"  # A sandbox and two containers.


def run(context):
    with tempfile.TemporaryDirectory() as scratch:
        for version in ("v1", "v2"):
            host = Host(
                unpack(
                    Recording(f"{version}-cgroupfs").path / "root.tar.xz", f"{scratch}/{version}"
                )
            )
            fill(host, 110)

            def stats(host=host):
                return cgroups.read_summary(host)

            ours, bare = measure(stats, bare_reads(stats, listings=False))
            yield Figure(f"110 pods, {version}", ours, "bare reads", bare, within=3)
            if version == "v1":  # cgroupspy knows no other.
                working_sets = {pod.uid: pod.memory.working_set_bytes for pod in stats().pods}
                check({uid: each[0] for uid, each in _with_cgroupspy(host).items()}, working_sets)
                ours, theirs = measure(stats, lambda host=host: _with_cgroupspy(host))
                yield Figure("110 pods, v1", ours, "cgroupspy", theirs, faster_by=10)

        large = Host(
            shutil.copytree(host.root, f"{scratch}/large", symlinks=True, copy_function=os.link)
        )
        fill(large, 1100)
        few, many = measure(stats, lambda: stats(large))
        yield Figure("1,100 pods, v2", many, "110 pods", few, within=12)


def fill(host, count):
    missing = count - len(cgroups.read_summary(host).pods)
    hierarchies = [host.cgroup, *(each for each in host.cgroup.iterdir() if not each.is_symlink())]
    for level in (each / LEVEL for each in hierarchies if (each / LEVEL / TEMPLATE).is_dir()):
        for number in range(count - missing, count):
            copy = shutil.copytree(
                level / TEMPLATE, level / f"pod{number:032x}", copy_function=os.link
            )
            _vary_pressure(Path(copy), number)
    check(len(cgroups.read_summary(host).pods), count)


def _vary_pressure(pod, number):
    """Identical pressure files would be parsed only once, which no busy node allows."""
    for file in pod.glob("*.pressure"):
        if text := file.read_text().replace("total=", f"total={number + len(file.name) * 10_000}"):
            file.unlink()
            file.write_text(text)


def _with_cgroupspy(host):
    """The pods' readings that cgroupspy has classes for: it lacks pids and pressure."""
    tree = trees.Tree(root_path=os.fsencode(host.cgroup) + b"/")
    # Its own look-up by path walks the tree each time, so it is given an index.
    nodes = {node.path.decode(): node for node in tree.walk()}
    readings = {}
    for level in ("kubepods", LEVEL, "kubepods/besteffort"):
        for pod in nodes[f"/memory/{level}"].children:
            if (name := pod.name.decode()).startswith("pod"):
                memory = pod.controller
                readings[name.removeprefix("pod")] = (
                    memory.usage_in_bytes - memory.stat["total_inactive_file"],
                    memory.limit_in_bytes,
                    memory.oom_control,
                    nodes[f"/cpu/{level}/{name}"].controller.stat,
                    nodes[f"/cpuacct/{level}/{name}"].controller.usage,
                    sum(len(child.controller.procs) for child in pod.children),
                )
    return readings
