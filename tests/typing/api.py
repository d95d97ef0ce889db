"""nodekit as its users call it. `make lint` checks this with mypy --strict and pyright.

Text stands in wherever a quantity, duration, CPU set or option is wanted, and what comes back has
its exact type. A line with `type: ignore` is a mistake that has to stay one: mypy reports an
ignore that is not needed. Nothing here is run.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from typing_extensions import assert_type

import nodekit
from nodekit import (
    Clock,
    Container,
    ContainerKind,
    CPUSet,
    Duration,
    Hint,
    Histogram,
    Host,
    Loop,
    Mount,
    NodekitError,
    ParseError,
    Percentage,
    Pod,
    ProbeSpec,
    QoSClass,
    Quantity,
    Reason,
    Rejection,
    ResourceList,
    Resources,
    RestartPolicy,
    Signal,
    Summary,
    Threshold,
    Toleration,
    Usage,
    Volume,
    Wakeup,
    cgroups,
    cli,
    config,
    cpumanager,
    devices,
    events,
    eviction,
    featuregates,
    gc,
    manifests,
    node,
    parse_thresholds,
    pleg,
    probes,
    qos,
    runtime,
    status,
    testing,
)


def plain_values() -> None:
    assert_type(nodekit.__version__, str)
    assert_type(Quantity("1Gi") + "512Mi" - 1, Quantity)
    assert_type(Quantity(0.5).milli_value, int)
    assert_type(Quantity("1Gi") > "1G", bool)
    assert_type(CPUSet("0-7") - "0,1" & [2, 3] | 4, CPUSet)
    assert_type(list(CPUSet(range(4))), list[int])
    assert_type(Duration("3m").seconds, float)
    assert_type(Duration(timedelta(seconds=1)) < "2s", bool)
    assert_type(Host("/host", kubelet=Path("/state")).cgroup, Path)
    assert_type(Hint("0-1", preferred=False).nodes, CPUSet | None)
    assert_type(Hint(None).nodes, CPUSet | None)
    soft = Threshold("memory.available", "10%", grace_period="90s", minimum_reclaim="1Gi")
    assert_type(soft.signal, Signal)
    assert_type(soft.value, Quantity | Percentage)
    assert_type(soft.grace_period, Duration)
    assert_type(parse_thresholds(hard={"memory.available": "100Mi"})[0], Threshold)
    Quantity(None)  # type: ignore[arg-type]
    Threshold("memory.available", "10%", grace_period=[90])  # type: ignore[arg-type]
    nodekit.no_such_name()  # type: ignore[attr-defined]


def pods(body: Mapping[str, Any], stats: dict[str, Any]) -> None:
    app = Container("app", requests={"cpu": 0.5, "memory": "1Gi"}, restart_policy="Never")
    pod = Pod(
        name="web",
        uid="1234",
        labels={"app": "web"},
        containers=[app],
        init_containers=[Container("proxy", kind="sidecar")],
        resources=Resources(limits={"cpu": "2"}),
        overhead={"memory": "64Mi"},
        volumes=[Volume("cache", size_limit="1Gi")],
        tolerations=[Toleration(operator="Exists")],
        restart_policy="OnFailure",
        status_qos_class="Burstable",
    )
    assert_type(Pod.from_object(body), Pod)
    assert_type(pod.uid, str)
    assert_type(pod.qos_class, QoSClass)
    assert_type(pod.restart_policy, RestartPolicy)
    assert_type(pod.requests + {"cpu": "1"}, ResourceList)
    assert_type(pod.container("app").kind, ContainerKind)
    assert_type(app.requests["cpu"], Quantity)
    assert_type(app.mounts, tuple[Mount, ...])
    assert_type(app.liveness_probe, ProbeSpec | None)
    if memory := Summary.from_object(stats).pods[0].memory:
        assert_type(memory.working_set_bytes, int | None)
    pod.name = "other"  # type: ignore[misc]


def files() -> None:
    try:
        assert_type(list(manifests.load("pods.yaml", Path("more"))), list[Pod])
        assert_type(manifests.loads("{}").notes, tuple[Reason, ...])
        kubelet = config.load("kubelet.yaml", flags="--max-pods=50", version="1.33")
    except ParseError as error:
        assert_type(error.problems, Sequence[ParseError])
    except NodekitError as error:
        assert_type(error.code, str)
    else:
        assert_type(kubelet.eviction, eviction.Settings)
        assert_type(kubelet.feature_gates, featuregates.FeatureGates)


def cpus(pod: Pod) -> None:
    topology = cpumanager.synthetic_topology(sockets=2, cores_per_socket=8)
    assert_type(cpumanager.discover_topology("/host").without("0-1"), cpumanager.Topology)
    assert_type(cpumanager.take_cpus(topology, 4, available="2-15"), CPUSet)
    settings = cpumanager.Settings(
        policy="static",
        reserved_cpus="0,16",
        topology_policy="single-numa-node",
        topology_scope="pod",
        allocate_from="2-31",
    )
    assert_type(settings.policy, cpumanager.Policy)
    assert_type(settings.reserved_cpus, CPUSet)
    state = cpumanager.State(shared="0,3-31", assignments={"uid": {"app": "1-2"}})
    manager = cpumanager.CPUManager(
        topology,
        settings,
        state=state,
        store=cpumanager.CheckpointFile(Host("/host")),
        providers=[devices.Ledger()],
    )
    assert_type(manager.admit(pod).rejection, Rejection | None)
    assert_type(manager.preview(pod).placements["app"], cpumanager.Placement)
    hints = {"example.com/gpu": [Hint("0")]}
    assert_type(cpumanager.merge_hints(topology, [hints], policy="restricted").admitted, bool)
    assert_type(cpumanager.decode_checkpoint(cpumanager.encode_checkpoint(state)), cpumanager.State)
    for change in cpumanager.TopologyWatcher("/host").changes(interval="5s"):
        assert_type(change.removed, CPUSet)
    cpumanager.pin_process("0-3")
    cpumanager.Settings(reserved_cpus=0.5)  # type: ignore[arg-type]


def quality_of_service(pod: Pod) -> None:
    machine = qos.Machine(num_cpus=8, memory_bytes="16Gi", swap_bytes="1Gi", storage_bytes="100Gi")
    settings = qos.Settings(
        cgroup_root="/",
        cpu_period="50ms",
        reserved={"cpu": "500m", "memory": "1Gi"},
        thresholds=[Threshold("memory.available", "100Mi")],
    )
    assert_type(machine.memory_bytes, int)
    assert_type(qos.milli_cpu_to_shares(250), int)
    assert_type(qos.shares_to_weight(256, weight_formula="quadratic"), int)
    assert_type(qos.pod_cgroup(pod, settings=settings).values.files(2), dict[str, str])
    assert_type(qos.container_values(pod, "app", machine), cgroups.CgroupValues)
    assert_type(qos.oom_score_adj(pod, "app", memory_bytes="16Gi").value, int)
    assert_type(qos.node_allocatable(machine).allocatable, ResourceList)
    assert_type(qos.plan_cgroups([pod], cgroups.CgroupTree(), settings=settings), cgroups.Plan)
    qos.pod_cgroup(pod, settings=eviction.Settings())  # type: ignore[arg-type]


def control_groups() -> None:
    tree = cgroups.CgroupTree("/host", root="kubepods", driver="systemd")
    values = cgroups.CgroupValues(cpus="0-3", memory_max="1Gi", hugepages={"2Mi": "1Gi"})
    assert_type(values.cpus, CPUSet | None)
    assert_type(values.memory_max, int | None)
    assert_type(values.files(2, weight_formula="quadratic"), dict[str, str])
    plan = tree.plan({"kubepods/mine": values})
    assert_type(plan.steps[0].action, cgroups.Action)
    tree.apply(plan)
    assert_type(cgroups.CgroupName("kubepods").path("cgroupfs"), str)
    assert_type(cgroups.read_summary("/host", driver="systemd"), Summary)
    assert_type(cgroups.read_usage("/kubepods"), Usage | None)
    assert_type(cgroups.identify_process(1, host="/host"), cgroups.Identity | None)
    assert_type(cgroups.effective_limits().quota_cpus, float | None)


def evicting(pods: list[Pod], summary: Summary) -> None:
    def batch_first(usage: eviction.PodUsage) -> bool:
        return usage.pod.namespace != "batch"

    order: list[eviction.SortKey] = [batch_first, eviction.largest_usage]
    ranking = eviction.rank(pods, summary, signal="nodefs.available", layout="single", order=order)
    assert_type(ranking[0].pod, Pod)
    assert_type(ranking[0].reason, Reason)
    assert_type(eviction.victims_to_free("1Gi", ranking), eviction.Relief)
    settings = eviction.Settings(
        thresholds=[Threshold("memory.available", "500Mi", grace_period="1m")],
        transition_period="5m",
        layout="imagefs",
        rules=eviction.Rules(subtract_hugepage_bytes="2Gi"),
        orders={"memory.available": order},
        detectors=[eviction.pressure_above(60, duration="30s"), eviction.swap_low("10%")],
    )
    decision = eviction.EvictionManager(settings=settings).decide(pods, summary, now=0)
    assert_type(decision.evictions, tuple[eviction.Eviction, ...])
    assert_type(eviction.rejection_under_pressure(pods[0], ["MemoryPressure"]), Rejection | None)
    evictor = eviction.CgroupEvictor(cgroups.CgroupTree())
    monitor = eviction.Monitor(lambda: pods, host="/host", settings=settings, evictor=evictor)
    with monitor.decisions(interval="10s").start(print) as loop:
        assert_type(loop, Loop[eviction.Decision])


async def lifecycle(pod: Pod) -> None:
    with runtime.CRIClient("unix:///run/containerd/containerd.sock", timeout="30s") as client:
        assert_type(client.latencies["Version"], Histogram)
        assert_type(client.wakeups()[0], Wakeup)
        client.stop_container("id", grace_period="10s")
        relister = pleg.Relister(client, when_full="hold", threshold="3m", timeout=30)
        assert_type(relister.health().healthy, bool)
        async for event in relister.events(interval="1s"):
            assert_type(event.type, pleg.EventType)
            inspected = relister.cache.read(event.pod.uid).pod
            assert_type(inspected, runtime.InspectedPod | None)
    pleg.Relister(runtime.ProcessRuntime())
    health = pleg.RelistHealth(threshold=timedelta(minutes=3))
    with health.relisting():
        assert_type(health.check(), pleg.HealthVerdict)
    path = runtime.find_log(pod.namespace, pod.name, host="/host")
    for line in runtime.LogReader(path, since="5m", stream="stderr").follow(interval="250ms"):
        assert_type(line.text, str)
    pleg.Relister(object())  # type: ignore[arg-type]


def statuses(pod: Pod) -> None:
    container = runtime.InspectedContainer(id="id", name="app", state="running")
    inspected = runtime.InspectedPod(uid=pod.uid, containers=(container,))
    built = status.build_status(pod, inspected, wall_time="2025-01-31T12:00:00Z", ready=["app"])
    assert_type(built.phase, status.Phase)
    assert_type(built.start_time, datetime | None)
    assert_type(status.StatusManager().get(pod), status.VersionedStatus | None)
    status.PodStatus(
        phase="Running",
        qos_class="Burstable",
        start_time="2025-01-31T12:00:00Z",
        conditions=[status.PodCondition("Ready", True)],
    )


def collecting(client: runtime.CRIClient, pods: list[Pod], event: pleg.Event) -> None:
    settings = gc.Settings(container_min_age="1m", image_max_age="168h", keep_images=["pause"])
    collector = gc.Collector(client, lambda: pods, sources_ready=True, settings=settings)
    assert_type(collector.apply(collector.plan()).removed, tuple[gc.Item, ...])
    assert_type(collector.passes(interval="1m"), Loop[gc.Result])
    collector.handle(event)
    eviction.Monitor(lambda: pods, reclaimer=collector.reclaim)


def probing(client: runtime.CRIClient, pod: Pod) -> None:
    def mine(probe: probes.Probe) -> probes.ProbeResult:
        if isinstance(action := probe.spec.action, probes.HTTPGet):
            assert_type(action.port, int)
        return probe.result("success")

    probe = probes.Probe(pod=pod, container="app", kind="liveness")
    assert_type(probes.Prober(client, settings=None).run(probe).outcome, probes.Outcome)
    monitor = probes.Monitor(client, settings=probes.Settings(max_threads=8), prober=mine)
    assert_type(monitor.update(pod, None).ready, tuple[str, ...])
    for report in monitor.reports(interval="1s"):
        assert_type(report.restart, probes.Restart | None)


def recording(result: probes.ProbeResult, evicted: eviction.Eviction, refusal: Rejection) -> None:
    def send(write: events.Write) -> None:
        assert_type(write.body, dict[str, Any])

    recorder = events.Recorder(component="agent", settings=events.Settings(refill_period="5m"))
    recorder.start(send)
    notice = events.Notice(subject=events.Subject.node("a"), reason="Started", message="hello")
    assert_type(recorder.record(notice).outcome, events.Outcome)
    assert_type(recorder.record(events.from_eviction(evicted)), events.Decision)
    assert_type(events.from_rejection(refusal, pod=evicted.pod), events.Notice)
    assert_type(recorder.record(events.from_probe(result)), events.Decision | None)
    recorder.stop(timeout="5s")


def hardware(pod: Pod, manager: cpumanager.CPUManager) -> None:
    gpus = devices.discover_pci("/host", kind="gpu")
    assert_type(gpus[0].kind, devices.PCIKind)
    ledger = devices.Ledger(grace_period="5m")
    ledger.register("example.com/gpu", [*gpus, devices.Device("a", numa_node=0), "b"])
    assert_type(ledger.admit(pod, cpu_manager=manager).cpus["app"], CPUSet)
    assert_type(devices.Ledger(state=ledger.to_dict()).capacity["example.com/gpu"], int)
    assert_type(devices.find_disk("vol-0123", timeout="30s"), devices.Disk)


def gates(parser: argparse.ArgumentParser) -> None:
    kubelet = featuregates.FeatureGates.kubernetes("1.34").with_overrides({"MemoryQoS": True})
    assert_type(kubelet.with_overrides("MemoryQoS=false")["MemoryQoS"], bool)
    assert_type(kubelet.explain("MemoryQoS").stage, featuregates.Stage | None)
    assert_type(kubelet.check_upgrade("1.35").ok, bool)
    spec = featuregates.GateSpec("beta", default=True, since="1.2")
    own = featuregates.FeatureGates({"Fast": spec}, version="1.2")
    parser.add_argument("--feature-gates", action=featuregates.FeatureGatesAction, gates=own)
    with featuregates.override_gates(own, {"Fast": False}) as changed:
        assert_type(changed, featuregates.FeatureGates)


def whole_node(pods: list[Pod], topology: cpumanager.Topology) -> None:
    imagined = node.Node.synthetic(topology, memory_bytes="16Gi", driver="systemd")
    explanation = node.explain(pods, imagined, conditions=["DiskPressure"], signal="pid.available")
    assert_type(explanation.pods[0].admitted, bool)
    assert_type(explanation.to_dict(), dict[str, Any])
    with node.open_host("snapshot.tar.gz") as host:
        assert_type(node.doctor(host, pods=pods).findings, tuple[node.Finding, ...])
    assert_type(cli.main(["topology", "--json"]), int)


def doubles(directory: Path) -> None:
    clock = testing.FakeClock()
    clocks: list[Clock] = [time, clock]
    pleg.RelistHealth(clock=clocks[0])
    web = testing.pod("web", requests={"cpu": 0.5, "memory": "1Gi"})
    assert_type(testing.summary(testing.pod_stats(web, working_set_bytes="2Gi")), dict[str, Any])
    assert_type(testing.topology(), cpumanager.Topology)
    testing.FakeHost(directory, memory_bytes="4Gi", driver="systemd").add_pod(web)
    with testing.FakeRuntime(clock=clock, timeout="1m") as fake:
        fake.delay("list_pods", by="2s")
        pleg.Relister(fake, clock=clock)
        gc.Collector(fake, wall_clock=clock.wall_time)
        probes.Prober(fake)
