"""Checks of the cgroup tree."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from nodekit import qos
from nodekit._pod import Pod
from nodekit._reason import Reason
from nodekit.cgroups import CgroupName, CgroupTree, CgroupValues
from nodekit.cgroups._summary import container_paths
from nodekit.node._doctor.checkpoint import check_assignments
from nodekit.node._doctor.compare import SETTLED_BY_PODS
from nodekit.node._doctor.containers import ContainerChecks, is_quota
from nodekit.node._doctor.report import Finding

_RESTART_KUBELET = (
    "restart the kubelet, which sets these as it starts; check that it has this configuration"
)
_RECREATE = "delete the pod, so that its cgroup is made afresh, and find what changed it"


class TreeChecks:
    """One look at a node's levels, pods and containers."""

    def __init__(self, tree: CgroupTree, containers: ContainerChecks) -> None:
        self._tree, self._containers = tree, containers
        self._settings = containers.settings or qos.Settings()
        self._found = tree.pods()
        self.pods_checked = self.containers_checked = 0

    def on_this_node(self, pods: Sequence[Pod]) -> list[Pod]:
        """Of a listing of several nodes, keep the node that has most of these cgroups."""
        if len({pod.node_name for pod in pods} - {None}) < 2:
            return list(pods)
        here = {uid for uid, _ in self._found}
        nodes = Counter(pod.node_name for pod in pods if pod.uid in here)
        return [pod for pod in pods if nodes and pod.node_name == nodes.most_common(1)[0][0]]

    def run(self, pods: Sequence[Pod] | None) -> Iterator[Finding | Reason]:
        for controller in ("cpu", "memory"):
            if controller not in self._tree.controllers:
                yield Finding(
                    check="controller",
                    subject="the kernel",
                    message=f"has no {controller} controller, so its limits cannot be enforced",
                    fix=f"boot with cgroup_enable={controller}, or without cgroup_disable",
                )
        if not self._tree.exists(self._tree.root) and not self._found and not pods:
            sentence = "there is no {path} cgroup, so no kubelet has run here"
            yield Reason("no-kubepods", sentence, path=self._tree.path(self._tree.root))
            return

        here = {uid for uid, _ in self._found}
        # A pod that is not scheduled yet, or only just, has no claim on this node so far.
        active = [
            p for p in pods or () if not p.is_finished and (p.uid in here or p.phase == "Running")
        ]
        pinned = self._containers.state.assignments if self._containers.state else ()
        wanted = qos.wanted_cgroups(
            active, self._containers.machine, settings=self._settings, pinned=pinned
        )
        cgroups = list(wanted.items())
        yield from self._levels(cgroups[:3], pods_known=pods is not None)
        for pod, (name, values) in zip(active, cgroups[3:], strict=True):
            yield from self._pod(pod, name, values)
        if pods is not None:
            yield from self._orphans(pods)

    def _levels(
        self, levels: list[tuple[CgroupName, CgroupValues]], *, pods_known: bool
    ) -> Iterator[Finding]:
        configured = self._containers.settings is not None
        for level, (name, values) in zip(
            ("kubepods", "burstable", "besteffort"), levels, strict=True
        ):
            path = self._tree.path(name)
            if not self._tree.exists(name):
                yield Finding(
                    check="cgroup-missing", subject=path, message="is missing", fix=_RESTART_KUBELET
                )
                continue
            for difference in self._containers.comparer.differences(path, values):
                file = difference.file
                is_weight = file in ("cpu.weight", "cpu.shares")
                needs_pods = file == "memory.min" or (
                    level == "burstable" if is_weight else level != "kubepods" and "memory" in file
                )
                needs_config = level == "kubepods" or not is_weight
                # Kubelet 1.34 never sets a level's protection back to 0.
                is_leftover = (
                    file == "memory.min" and self._settings.memory_qos and not values.memory_min
                )
                if (
                    (pods_known or not needs_pods)
                    and (configured or not needs_config)
                    and not is_leftover
                ):
                    yield Finding(
                        check="cgroup-value",
                        subject=path,
                        message=str(difference),
                        fix=_RESTART_KUBELET,
                    )

    def _pod(self, pod: Pod, name: CgroupName, values: CgroupValues) -> Iterator[Finding | Reason]:
        path, checks = self._tree.path(name), self._containers
        if not self._tree.exists(name):
            elsewhere = [
                self._tree.path(n) for uid, n in self._found if uid == pod.uid and n != name
            ]
            message = f"is {pod.qos_class}, so its cgroup should be {path}, but "
            message += f"it is {elsewhere[0]}" if elsewhere else "that is missing"
            yield Finding(
                check="cgroup-missing", subject=pod.full_name, message=message, fix=_RECREATE
            )
            return
        if any(c.allocated and c.allocated != c.requests for c in pod.all_containers):
            sentence = "{pod} is being resized, so its values are not checked"
            yield Reason("resizing", sentence, pod=pod.full_name)
            return

        self.pods_checked += 1
        only = None if checks.settings else SETTLED_BY_PODS
        for difference in checks.comparer.differences(path, values, only=only):
            if checks.state or not is_quota(difference.file):
                yield Finding(
                    check="cgroup-value",
                    subject=pod.full_name,
                    message=str(difference),
                    fix=_RECREATE,
                )
        running = dict(container_paths(checks.comparer.mounts, path, pod))
        for container, own_path in running.items():
            self.containers_checked += 1
            yield from checks.run(pod, container, own_path)
        if checks.state:
            yield from check_assignments(pod, list(running), checks.state)

    def _orphans(self, pods: Sequence[Pod]) -> Iterator[Finding]:
        for name in qos.find_orphans(pods, self._tree, settings=self._settings):
            count = len(self._tree.processes(name))
            yield Finding(
                check="orphan",
                subject=self._tree.path(name),
                message=f"belongs to none of the active pods given, and holds {count} processes",
                fix="if the list of pods is whole and fresh, stop its processes and remove it "
                "(nodekit.cgroups.CgroupTree.remove)",
            )
