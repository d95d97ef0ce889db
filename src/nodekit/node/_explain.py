"""Putting each piece's answer about a list of pods together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import attrs

from nodekit import eviction, qos
from nodekit._errors import ParseError, quote, raise_problems
from nodekit._pod import Container, Pod
from nodekit._reason import Reason
from nodekit._stats import Summary
from nodekit.cgroups import Driver
from nodekit.node._explanation import CgroupFiles, ContainerOutcome, Explanation, PodOutcome
from nodekit.node._node import Node


def explain(pods: Iterable[object], node: Node, *, stats: object = None) -> Explanation:
    """Work out what a node would do with these pods. Nothing is read or written.

    Args:
        pods: Anything that `Pod.from_object` reads. Finished pods are listed, and hold nothing.
        node: The machine and its kubelet.
        stats: The pods' usage, as anything that `Summary.from_object` reads. With it, the
            result has an eviction order.
    """
    given = [Pod.from_object(pod) for pod in pods]
    _refuse_repeats(given)
    summary = None if stats is None else Summary.from_object(stats)
    settings = node.config.qos
    running = [pod for pod in given if not pod.is_finished]
    levels = qos.level_cgroups(running, node.machine, settings=settings)
    ranking = None if summary is None else tuple(eviction.rank(running, summary))
    return Explanation(
        node=node,
        allocatable=qos.node_allocatable(node.machine, settings=settings),
        levels={
            name: _on_node(level, node)
            for name, level in attrs.asdict(levels, recurse=False).items()
        },
        pods=tuple(_pod_outcome(pod, node) for pod in given),
        ranking=ranking,
        notes=(*node.config.notes, *_notes(given, ranking or ())),
    )


def _refuse_repeats(pods: Sequence[Pod]) -> None:
    counts = Counter(pod.uid for pod in pods)
    repeated = {pod.uid: pod for pod in pods if counts[pod.uid] > 1}
    message = "pod {} is given {} times; give each pod once, with its own name and UID"
    raise_problems(
        [
            ParseError(message.format(quote(pod.full_name), counts[uid]), code="duplicate")
            for uid, pod in repeated.items()
        ]
    )


def _pod_outcome(pod: Pod, node: Node) -> PodOutcome:
    runs = not pod.is_finished
    try:
        cgroup = _on_node(qos.pod_cgroup(pod, settings=node.config.qos), node) if runs else None
    except ParseError as error:
        raise error.within(f"pod {pod.full_name}", "metadata.uid") from None
    containers = (
        ContainerOutcome(
            container=container,
            oom_score=qos.oom_score_adj(
                pod, container.name, memory_capacity=node.machine.memory_bytes
            ),
            files=_container_files(pod, container, node) if runs else {},
        )
        for container in pod.all_containers
    )
    return PodOutcome(pod=pod, cgroup=cgroup, containers=tuple(containers))


def _on_node(cgroup: qos.Cgroup, node: Node) -> CgroupFiles:
    machine = node.machine
    values = cgroup.values.rounded_by_kernel(page_size=machine.page_size)
    if node.driver is Driver.SYSTEMD:
        values = values.rounded_by_systemd()
    return CgroupFiles(
        path=cgroup.name.path(node.driver),
        files=values.files(machine.cgroup_version, hugepage_sizes=machine.hugepages),
        reasons=cgroup.reasons,
    )


def _container_files(pod: Pod, container: Container, node: Node) -> dict[str, str]:
    machine = node.machine
    values = qos.container_values(pod, container.name, machine, settings=node.config.qos)
    # containerd, as shipped, ignores the huge page limits that it is sent. The pod's still hold.
    return values.rounded_by_kernel(page_size=machine.page_size).files(
        machine.cgroup_version, weight_formula=node.weight_formula, hugepage_sizes=()
    )


def _notes(pods: Sequence[Pod], ranking: Sequence[eviction.Candidate]) -> Iterator[Reason]:
    if count := sum(1 for pod in pods if not pod.declared_uid):
        sentence = "pods without a UID ({count}) have one made from their name in cgroup paths"
        yield Reason("derived-uids", sentence, count=count)
    if len(names := sorted({pod.node_name for pod in pods if pod.node_name})) > 1:
        sentence = "the pods are bound to {count} nodes, but are all explained on this one"
        yield Reason("several-nodes", sentence, count=len(names), nodes=names)
    if count := sum(1 for candidate in ranking if not candidate.measured.stats):
        sentence = "pods that the stats do not cover ({count}) rank first, as with the kubelet"
        yield Reason("missing-stats", sentence, count=count)
