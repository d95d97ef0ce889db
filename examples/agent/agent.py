"""A node agent that watches beside the kubelet, says what it would do, and changes nothing."""

import argparse
import logging
import signal
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import partial

from endpoints import Server
from pod_source import PodSource

from nodekit import Clock, Host, Loop, NodekitError, Pod, config, eviction, gc, node, pleg, status
from nodekit.runtime import CRIClient

# Each task has a thread, so that one that hangs holds up no other. Seconds between passes:
TASKS = {"runtime": 1, "pods": 30, "eviction": 10, "gc": 60, "doctor": 300}
STUCK_SECONDS = 300  # Far beyond the deadline of any call that a task makes.

log = logging.getLogger("agent")


class Agent:
    """A task is a method `check_NAME`, which makes one pass and returns the problems it saw."""

    def __init__(
        self, source: PodSource, *, host: Host, endpoint: str | None = None, clock: Clock = time
    ) -> None:
        self.source, self.host, self.clock = source, host, clock
        self.problems = {"config": [], **{name: ["not checked yet"] for name in TASKS}}
        self.ended_at = dict.fromkeys(TASKS, clock.monotonic())
        self.notes: dict[str, list[str]] = {}
        self.figures: dict[str, tuple[str, int]] = {}
        self.pods: dict[str, status.LocalPod] = {}
        self.pods_lock = threading.Lock()
        try:
            kubelet = config.load(host, strict=False)
        except NodekitError as error:
            kubelet, self.problems["config"] = config.KubeletConfig(), [f"using defaults: {error}"]
        self.notes["config"] = list(map(str, kubelet.notes))

        # Named and not searched for, since a runtime that is down may have no socket.
        socket = kubelet.runtime_endpoint or "/run/containerd/containerd.sock"
        self.runtime = CRIClient(
            endpoint or host.resolve(socket.removeprefix("unix://")), host=host, timeout="20s"
        )
        self.relister = pleg.Relister(
            self.runtime, settings=kubelet.pleg, max_threads=2, clock=clock
        )
        self.statuses = status.StatusManager(settings=kubelet.status)
        self.monitor = eviction.Monitor(  # With no evictor, it is a dry run.
            lambda: [each.pod for each in self.pods.values()],
            host=host,
            settings=kubelet.eviction,
            kubepods=kubelet.qos.kubepods,
            clock=clock,
        )
        self.collector = gc.Collector(
            self.runtime, self.fresh_pods, sources_ready=True, settings=kubelet.gc, clock=clock
        )

    def run(self, task: str) -> list[str]:
        """Make one pass of a task, and return a line for the log if its problems have changed."""
        try:
            problems = list(map(str, getattr(self, f"check_{task}")()))
        except Exception as error:
            problems = [f"{type(error).__name__}: {error}"]
        before, self.problems[task] = self.problems[task], problems
        self.ended_at[task] = self.clock.monotonic()
        return [] if problems == before else [f"{task}: {problems or 'ok'}"]

    def check_runtime(self) -> Iterable[object]:
        relist = self.relister.step(wait=1)
        for event in self.relister.take():
            log.info("%r", str(event))
        with self.pods_lock:
            self.update_statuses(relist.inspected)
        return [relist.error] if relist.error else self.relister.health().failing

    def check_pods(self) -> Iterable[object]:
        pods = {each.pod.uid: each for each in self.source.read()}  # If it fails, the last stay.
        with self.pods_lock:
            changed = [uid for uid in pods if pods[uid] != self.pods.get(uid)]
            self.pods = pods
            self.statuses.retain(list(pods))
            for uid in changed:
                self.statuses.set(pods[uid].pod, pods[uid].status, wall_time=time.time())
            self.update_statuses(changed)
        self.figures["pods"] = "Pods that the source lists.", len(pods)
        return []

    def check_eviction(self) -> Iterable[object]:
        decision = self.monitor.step()
        if (headroom := decision.memory_headroom) is not None:
            self.figures["memory_headroom_bytes"] = "Memory left above the thresholds.", headroom
        victims = [f"would evict {each.pod.full_name}" for each in decision.evictions]
        self.notes["eviction"] = [str(decision.reason)]
        return [*decision.conditions, *victims, *decision.notes]

    def check_gc(self) -> Iterable[object]:
        plan = self.collector.plan()  # Never applied: the kubelet collects for itself.
        self.figures["gc_removable"] = "Containers, sandboxes and images to go.", len(plan.remove)
        self.notes["gc"] = [
            *(f"would remove {item}" for item in plan.remove),
            *map(str, plan.notes),
        ]
        return [note for note in plan.notes if note.code.endswith("-failed")]

    def check_doctor(self) -> Iterable[object]:
        pods = None
        with suppress(Exception):  # The report says what it had to leave out.
            pods = self.fresh_pods()
        report = node.doctor(self.host, pods=pods)
        self.figures["doctor_findings"] = "Faults that doctor found.", len(report.findings)
        self.figures["doctor_containers"] = "Containers that it checked.", report.containers_checked
        self.notes["doctor"] = list(map(str, report.notes))
        return report.findings

    def fresh_pods(self) -> list[Pod]:
        """By an old list, a new pod would look like an orphan, or like garbage."""
        return [each.pod for each in self.source.read()]

    def update_statuses(self, uids: Iterable[str]) -> None:
        """The runtime knows what runs, but only the kubelet knows how the probes went."""
        for uid in uids:
            if (known := self.pods.get(uid)) and (seen := self.relister.cache.get(uid)):
                self.statuses.update(
                    known.pod, seen.pod, wall_time=time.time(), reported=known.status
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
        now, health = self.clock.monotonic(), self.relister.health()
        stuck = [name for name in TASKS if now - self.ended_at[name] > TASKS[name] + STUCK_SECONDS]
        return {
            "alive": [f"the task {name} is stuck" for name in stuck],
            "pleg": [] if health.healthy else [str(health)],
            **self.problems,
        }


def main() -> None:
    signals = {signal.SIGTERM, signal.SIGINT}
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)  # Threads inherit this; sigwait gets them.
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="/", help="where the host's files are")
    parser.add_argument("--endpoint", help="the runtime's socket (default: the kubelet's)")
    parser.add_argument("--node", default="", help="this node's name")
    parser.add_argument("--pods", help="a file, directory or URL (default: the API server)")
    parser.add_argument("--address", default="127.0.0.1", help="where to listen")
    parser.add_argument("--port", type=int, default=9750)
    args = parser.parse_args()
    try:
        source = PodSource(args.pods, node=args.node)
        agent = Agent(source, host=Host(args.root), endpoint=args.endpoint)
        server = Server(agent, args.address, args.port)
    except (NodekitError, OSError, OverflowError, ValueError) as error:
        parser.error(str(error))

    log.info("listening on %s port %d", *server.server_address[:2])
    threading.Thread(target=server.serve_forever, daemon=True).start()
    running = ExitStack()
    for task, seconds in TASKS.items():
        running.enter_context(Loop(partial(agent.run, task), interval=seconds).start(log.info))

    log.info("stopping on %s", signal.Signals(signal.sigwait(signals)).name)
    log.setLevel(logging.WARNING)  # What fails from here on is not the node's fault.
    agent.runtime.close()  # It ends the calls that hang.
    # A read of the pods cannot be interrupted. There is nothing to save, so do not wait for it.
    stopping = threading.Thread(target=running.close, daemon=True)
    stopping.start()
    stopping.join(timeout=2)


if __name__ == "__main__":
    main()
