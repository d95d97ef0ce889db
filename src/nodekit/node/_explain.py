"""Putting each piece's answer about a list of pods together."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import attrs

from nodekit import eviction, qos
from nodekit._cpuset import CPUSet
from nodekit._errors import ParseError
from nodekit._pod import Container, Pod, read_pods
from nodekit._pod.reading import refuse_repeats
from nodekit._reason import Reason
from nodekit._stats import Summary
from nodekit._thresholds import Signal
from nodekit.cgroups import Driver
from nodekit.cpumanager import State, diagnose
from nodekit.node._admission import Admitter, Verdict
from nodekit.node._explanation import CgroupFiles, ContainerOutcome, Explanation, PodOutcome
from nodekit.node._node import Node


def explain(
    pods: object,
    node: Node,
    *,
    summary: object = None,
    signal: Signal | str = Signal.MEMORY,
    cpu_state: State | None = None,
    conditions: Iterable[eviction.Condition | str] = (),
) -> Explanation:
    """Work out what a node would do with these pods, in this order. Nothing is read or written.

    Args:
        pods: A PodList, or an iterable of anything that `Pod.from_object` reads. Finished pods
            are listed, and hold nothing.
        node: The machine and its kubelet.
        summary: The pods' usage, as anything that `Summary.from_object` reads. With it, the
            result has an eviction order, and each threshold's headroom.
        signal: What the eviction order is for.
        cpu_state: The CPU assignments to start from, such as a node's checkpoint. By default
            the node is empty. With it, pods that it names or that are running keep their place,
            and only the others are judged.
        conditions: The pressure that the node reports while the pods arrive.
    """
    given = read_pods(pods)
    refuse_repeats(given)
    summary = None if summary is None else Summary.from_object(summary)
    node = _with_disk_size(node, summary)
    settings = node.config.qos
    allocatable = qos.node_allocatable(node.machine, settings=settings)

    admitter = Admitter(node, allocatable.allocatable, conditions)
    verdicts = admitter.admit_all(given, cpu_state)
    state = admitter.cpu_manager.state
    faults = diagnose(state, node.topology, node.config.cpu_manager).findings if cpu_state else ()
    clashes = [fault for fault in faults if fault.code == "given-twice"]
    # One that was refused before and fits now must not pass for finished.
    running = [_unfinished(verdict.pod) for verdict in verdicts if verdict.runs]
    levels = attrs.asdict(
        qos.level_cgroups(running, node.machine, settings=settings), recurse=False
    )
    ranking = None if summary is None else _rank(running, summary, Signal(signal), node)
    return Explanation(
        node=node,
        allocatable=allocatable,
        levels={name: _on_node(level, node) for name, level in levels.items()},
        pods=tuple(_pod_outcome(verdict, node, state.shared) for verdict in verdicts),
        cpu_state=state,
        reserved_cpus=admitter.cpu_manager.reserved,
        thresholds=tuple(
            eviction.check_thresholds(summary or Summary(), settings=node.config.eviction)
        ),
        signal=Signal(signal),
        ranking=ranking,
        notes=(*node.config.notes, *clashes, *_notes(given, admitter, ranking or ())),
    )


def _rank(
    pods: list[Pod], summary: Summary, signal: Signal, node: Node
) -> tuple[eviction.Candidate, ...]:
    settings = node.config.eviction
    layout, order = settings.layout or eviction.detect_layout(summary), settings.order_for(signal)
    return tuple(
        eviction.rank(
            pods, summary, signal=signal, layout=layout, order=order, rules=settings.rules
        )
    )


def _with_disk_size(node: Node, summary: Summary | None) -> Node:
    """The kubelet's own figure beats ours, and a recording has no other."""
    size = summary and summary.node.node_fs and summary.node.node_fs.capacity_bytes
    if not size:
        return node
    return attrs.evolve(node, machine=attrs.evolve(node.machine, storage_bytes=size))


def _unfinished(pod: Pod) -> Pod:
    return attrs.evolve(pod, phase=None) if pod.is_finished else pod


def _pod_outcome(verdict: Verdict, node: Node, shared: CPUSet) -> PodOutcome:
    pod, cgroup = verdict.pod, None
    if verdict.runs:
        pinned = any(placement.cpus for placement in verdict.placements.values())
        wanted = qos.pod_cgroup(pod, settings=node.config.qos, exclusive_cpus=pinned)
        try:
            cgroup = _on_node(wanted, node)
        except ParseError as error:
            raise error.within(f"pod {pod.full_name}", "metadata.uid") from None
    return PodOutcome(
        pod=pod,
        finished=verdict.finished,
        rejection=verdict.rejection,
        preempts=tuple(verdict.preempts),
        preempted_by=verdict.preempted_by,
        cgroup=cgroup,
        containers=tuple(_container_outcome(verdict, c, node, shared) for c in pod.all_containers),
    )


def _container_outcome(
    verdict: Verdict, container: Container, node: Node, shared: CPUSet
) -> ContainerOutcome:
    pod, machine = verdict.pod, node.machine
    score = qos.oom_score_adj(
        pod, container, memory_bytes=machine.memory_bytes, settings=node.config.qos
    )
    if not verdict.runs:
        return ContainerOutcome(container=container, oom_score=score, placement=None, files={})
    placement = verdict.placements[container.name]
    values = qos.container_values(
        pod, container, machine, settings=node.config.qos, exclusive_cpus=bool(placement.cpus)
    )
    files = attrs.evolve(values, cpus=placement.cpus or shared or None).files(
        machine.cgroup_version,
        weight_formula=node.weight_formula,
        page_size=machine.page_size,
        hugepage_sizes=(),  # containerd, as shipped, ignores them. The pod's limits still hold.
    )
    return ContainerOutcome(container=container, oom_score=score, placement=placement, files=files)


def _on_node(cgroup: qos.Cgroup, node: Node) -> CgroupFiles:
    machine = node.machine
    values = cgroup.values.rounded_by_systemd() if node.driver is Driver.SYSTEMD else cgroup.values
    files = values.files(
        machine.cgroup_version, hugepage_sizes=machine.hugepages, page_size=machine.page_size
    )
    return CgroupFiles(path=cgroup.name.path(node.driver), files=files, reasons=cgroup.reasons)


def _notes(
    pods: Sequence[Pod], admitter: Admitter, ranking: Sequence[eviction.Candidate]
) -> Iterator[Reason]:
    if count := sum(1 for pod in pods if not pod.declared_uid):
        sentence = "pods without a UID ({count}) have one made from their name in cgroup paths"
        yield Reason("derived-uids", sentence, count=count)
    if len(names := sorted({pod.node_name for pod in pods if pod.node_name})) > 1:
        sentence = (
            "the pods are bound to {count} nodes, but are all explained on this one; "
            "choose one with --node, such as {first}"
        )
        yield Reason("several-nodes", sentence, count=len(names), nodes=names, first=names[0])
    if admitter.unchecked:
        sentence = (
            "the node's capacity of {resources} is unknown, so those requests are not checked"
        )
        yield Reason("unchecked-resources", sentence, resources=sorted(admitter.unchecked))
    if count := len(admitter.cpu_manager.state.assignments.keys() - {pod.uid for pod in pods}):
        sentence = (
            "pods that only the checkpoint names ({count}) count with their largest assignment "
            "alone; list the node's pods too, to count all their requests"
        )
        yield Reason("unlisted-pods", sentence, count=count)
    measured = [candidate.measured for candidate in ranking if candidate.measured.stats]
    is_disk = measured and measured[0].resource in ("ephemeral-storage", "inodes")
    if is_disk and not any(each.stats and each.stats.ephemeral_storage for each in measured):
        sentence = "the stats have no pod's disk use, which only the kubelet's summary holds"
        yield Reason("no-disk-usage", sentence)
    if count := sum(1 for candidate in ranking if not candidate.measured.stats):
        sentence = "pods that the stats do not cover ({count}) rank first, as with the kubelet"
        yield Reason("missing-stats", sentence, count=count)
