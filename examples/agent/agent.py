"""nodekit's pieces, composed into an agent that watches a node and changes nothing."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from datetime import datetime, timezone

from pod_source import PodSource
from tasks import Tasks, describe

from nodekit import Clock, Host, NodekitError, Pod, config, eviction, gc, node, pleg, status
from nodekit.runtime import CRIClient

TASKS = {"runtime": 1, "pods": 30, "eviction": 10, "gc": 60, "doctor": 300}  # Seconds apart.
FIRST_LIST_SECONDS = 5

log = logging.getLogger("agent")


class Agent:
    """A task is a method `check_NAME`, which makes one pass and returns the problems it saw."""

    def __init__(
        self,
        source: PodSource,
        *,
        host: Host,
        endpoint: str | None = None,
        runtime: CRIClient | None = None,
        clock: Clock = time,
        wall_clock: Callable[[], datetime] = lambda: datetime.now(timezone.utc),
    ) -> None:
        self.source, self.host, self.wall_clock = source, host, wall_clock
        tasks = {name: (getattr(self, f"check_{name}"), every) for name, every in TASKS.items()}
        self.tasks = Tasks(tasks, clock=clock)
        self.notes: dict[str, list[str]] = {}
        self.figures: dict[str, tuple[str, int]] = {}
        self.pods: dict[str, status.LocalPod] = {}
        self.pods_lock, self.pods_listed = threading.Lock(), threading.Event()
        try:
            kubelet, self.config_problems = config.load(host, strict=False), []
        except NodekitError as error:
            kubelet = config.KubeletConfig()
            self.config_problems = [f"using defaults: {describe(error)}"]
        self.notes["config"] = list(map(str, kubelet.notes))

        # Named and not searched for, since a runtime that is down may have no socket.
        socket = kubelet.runtime_endpoint or "/run/containerd/containerd.sock"
        self.runtime = runtime or CRIClient(
            endpoint or host.resolve(socket.removeprefix("unix://")), host=host, timeout="20s"
        )
        self.relister = pleg.Relister(
            self.runtime, settings=kubelet.pleg, max_threads=2, clock=clock
        )
        self.statuses = status.StatusManager(settings=kubelet.status)
        self.monitor = eviction.Monitor(  # With no evictor, it is a dry run.
            self.known_pods,
            host=host,
            settings=kubelet.eviction,
            kubepods=kubelet.qos.kubepods,
            clock=clock,
        )
        self.collector = gc.Collector(
            self.runtime,
            lambda: source.read().everything,  # By an old list, a new pod would be garbage.
            sources_ready=True,
            settings=kubelet.gc,
            clock=clock,
            wall_clock=wall_clock,
        )

    def check_runtime(self) -> Iterable[object]:
        relist = self.relister.step(wait=1)
        for event in self.relister.take():
            log.info("%r", str(event))
        with self.pods_lock:
            self.update_statuses(relist.inspected)
        return [relist.error] if relist.error else self.relister.health().failing

    def check_pods(self) -> Iterable[object]:
        listing = self.source.read()  # If it fails, the last pods stay.
        pods = {each.pod.uid: each for each in listing.pods}
        with self.pods_lock:
            changed = [uid for uid in pods if pods[uid] != self.pods.get(uid)]
            self.pods = pods
            self.statuses.retain(list(pods))
            for uid in changed:
                self.statuses.set(pods[uid].pod, pods[uid].status, wall_time=self.wall_clock())
            self.update_statuses(changed)
        self.figures["pods"] = "Pods that the source lists.", len(listing.everything)
        self.pods_listed.set()
        return listing.unreadable

    def check_eviction(self) -> Iterable[object]:
        decision = self.monitor.step()
        if (headroom := decision.memory_headroom) is not None:
            self.figures["memory_headroom_bytes"] = "Memory left above the thresholds.", headroom
        victims = [f"would evict {each.pod.full_name}" for each in decision.evictions]
        unseen = [each for each in decision.thresholds if each.observation is None]
        self.notes["eviction"] = [str(decision.reason), *map(str, unseen)]
        # A disk may be left unmounted on purpose, but every node has memory.
        blind = [each for each in unseen if each.threshold.signal.resource == "memory"]
        return [*decision.conditions, *victims, *blind, *decision.notes]

    def check_gc(self) -> Iterable[object]:
        plan = self.collector.plan()  # Never applied: the kubelet collects for itself.
        self.figures["gc_removable"] = "Containers, sandboxes and images to go.", len(plan.remove)
        removals = [f"would remove {item}" for item in plan.remove]
        self.notes["gc"] = [*removals, *map(str, plan.notes)]
        return [note for note in plan.notes if note.code.endswith("-failed")]

    def check_doctor(self) -> Iterable[object]:
        listing = self.source.read()  # By an old list, a new pod would be an orphan.
        report = node.doctor(self.host, pods=[each.pod for each in listing.pods])
        findings = report.findings
        if listing.unreadable:  # Orphans and the levels' sums can only be judged by all the pods.
            names = {each.pod.full_name for each in listing.pods}
            of_pods = [each for each in findings if each.subject.partition(" ")[0] in names]
            findings = (*node.doctor(self.host).findings, *of_pods)
        self.figures["doctor_findings"] = "Faults that doctor found.", len(findings)
        self.figures["doctor_containers"] = "Containers that it checked.", report.containers_checked
        self.notes["doctor"] = list(map(str, [*report.notes, *listing.unreadable]))
        return findings

    def known_pods(self) -> list[Pod]:
        """Under pressure at start-up, give the first list a moment, so as to name a victim."""
        self.pods_listed.wait(FIRST_LIST_SECONDS)
        return [each.pod for each in self.pods.values()]

    def update_statuses(self, uids: Iterable[str]) -> None:
        """The runtime knows what runs, but only the kubelet knows how the probes went."""
        for uid in uids:
            if (known := self.pods.get(uid)) and (seen := self.relister.cache.get(uid)):
                self.statuses.update(
                    known.pod, seen.pod, wall_time=self.wall_clock(), reported=known.status
                )

    def pod_statuses(self) -> list[dict[str, object]]:
        """Specs stay out of it, since they can hold secrets."""
        with self.pods_lock:
            found = [(each.pod, self.statuses.get(uid)) for uid, each in self.pods.items()]
        return [
            {"namespace": pod.namespace, "name": pod.name, **latest.to_dict()}
            for pod, latest in found
            if latest
        ]

    def checks(self) -> dict[str, list[str]]:
        """Each check's problems. `alive` is about the agent, and the rest are about the node."""
        health = self.relister.health()
        relisting = [] if health.healthy else [str(health)]
        return {**self.tasks.checks(), "pleg": relisting, "config": self.config_problems}
