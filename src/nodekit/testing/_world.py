"""A fake host's whole state, as a value, and the files that follow from it."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping, Sequence

import attrs

from nodekit._errors import NodekitError, expected
from nodekit._pod import Container, ContainerKind, Pod
from nodekit.cgroups import CgroupName, Driver, identify
from nodekit.cpumanager import State, encode_checkpoint
from nodekit.node import Explanation, Node, explain
from nodekit.testing._cgroup_files import Group, cgroup_files, membership
from nodekit.testing._load import Load
from nodekit.testing._machine_files import proc_files, topology_files

# Above any pid that Linux gives, so that code which signals these can hit no real process.
_FIRST_PID = 2**22 + 1
_CONTAINER_ID = re.compile("[0-9a-f]{64}")


@attrs.frozen(kw_only=True)
class World:
    document: Mapping[str, object]
    """The kubelet's configuration file."""
    explanation: Explanation
    loads: Mapping[str, Load] = attrs.field(factory=dict)
    """By container id. What runs outside the pods is under the empty one."""
    pids: Mapping[str, Sequence[int]] = attrs.field(factory=dict)
    next_pid: int = _FIRST_PID

    @property
    def pods(self) -> list[Pod]:
        return [outcome.pod for outcome in self.explanation.pods]

    def running(self, pods: Sequence[Pod], node: Node, cpu_state: State | None) -> World:
        """Return the world in which just these pods run."""
        # Without a phase a new pod is judged, and not taken to have its place already.
        known = {pod.uid for pod in self.pods} if cpu_state else set()
        given = [attrs.evolve(p, phase="Running" if p.uid in known else None) for p in pods]
        explanation = explain(given, node, cpu_state=cpu_state)
        for outcome in explanation.pods:
            if outcome.cgroup is None:
                why = outcome.rejection.message if outcome.rejection else "it would be preempted"
                raise NodekitError(f"{outcome.pod.full_name} cannot run: {why}", code="rejected")
            _check_findable(outcome.pod, outcome.cgroup.path, node)
        outcomes = (attrs.evolve(o, pod=_started(o.pod)) for o in explanation.pods)
        world = attrs.evolve(self, explanation=attrs.evolve(explanation, pods=tuple(outcomes)))
        ids = [c.id for pod in world.pods for c in pod.all_containers if c.id]
        world = attrs.evolve(
            world,
            loads={id: load for id, load in self.loads.items() if not id or id in ids},
            pids={id: pids for id, pids in self.pids.items() if id in ids},
        )
        for id in ids:
            world = world if id in world.loads else world.loaded(id, Load(processes=1))
        return world

    def loaded(self, id: str, load: Load) -> World:
        kept = self.pids.get(id, ())[: load.processes]
        new = range(self.next_pid, self.next_pid + (load.processes - len(kept) if id else 0))
        return attrs.evolve(
            self,
            loads={**self.loads, id: load},
            pids={**self.pids, id: (*kept, *new)},
            next_pid=new.stop,
        )

    def files(self) -> dict[str, str]:
        explanation, node = self.explanation, self.explanation.node
        version, files = node.machine.cgroup_version, topology_files(node.topology)
        groups = {"": Group(load=self.loads.get("", Load()))}
        groups |= {each.path: Group(settings=each.files) for each in explanation.levels.values()}
        for outcome in explanation.pods:
            assert outcome.cgroup
            groups[outcome.cgroup.path] = Group(settings=outcome.cgroup.files)
            for each, spec in zip(outcome.containers, outcome.pod.all_containers, strict=True):
                if not (id := spec.id):
                    continue
                leaf = f"cri-containerd-{id}.scope" if node.driver is Driver.SYSTEMD else id
                path = f"{outcome.cgroup.path}/{leaf}"
                groups[path] = Group(settings=each.files, load=self.loads[id], pids=self.pids[id])
                for pid in self.pids[id]:
                    files[f"proc/{pid}/cgroup"] = membership(path, version)
                    files[f"proc/{pid}/oom_score_adj"] = str(each.oom_score.value)
        return {
            **files,
            **cgroup_files(groups, version, node.topology.cpus),
            **proc_files(node.machine, sum(self.loads.values(), Load())),
            "var/lib/kubelet/config.yaml": json.dumps(self.document),
            "var/lib/kubelet/cpu_manager_state": encode_checkpoint(explanation.cpu_state).decode(),
        }


def _started(pod: Pod) -> Pod:
    def started(container: Container) -> Container:
        if container.kind is ContainerKind.INIT:
            return attrs.evolve(container, id=None)
        if _CONTAINER_ID.fullmatch(container.id or ""):
            return container
        name = f"{pod.uid}/{container.name}".encode(errors="replace")
        return attrs.evolve(container, id=hashlib.sha256(name).hexdigest())

    return attrs.evolve(
        pod,
        uid=pod.declared_uid or pod.uid,
        phase="Running",
        containers=map(started, pod.containers),
        init_containers=map(started, pod.init_containers),
    )


def _check_findable(pod: Pod, path: str, node: Node) -> None:
    found, name = identify(path), CgroupName.from_path(path, node.driver)
    if not found or not pod.uid == found.pod_uid == name.pod_uid(node.config.qos.kubepods):
        what = "a UID that can be read back from its cgroup's name, so with no 'pod', '.' or ':'"
        raise expected(what, pod.uid).within(f"pod {pod.full_name}", "metadata.uid")
