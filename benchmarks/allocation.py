"""Taking CPUs, admitting pods and merging hints."""

import random

from benchmarks.harness import Figure, check, measure
from nodekit import CPUSet, Pod, config, cpumanager
from tests.conformance.areas import cpumanager as readers
from tests.conformance.replay import load_cases

GO_CALIBRATION_MS = 16.5
TARGETS = {
    "take-packed-4": 10,
    "take-packed-101": 10,
    "take-uncore-22": 5,
    "take-distributed-100": 5,
    "take-distributed-302": 5,
    "admit-2-nodes": 10,
    "admit-8-nodes": 10,
    "admit-16-nodes": 500,
    "admit-20-nodes": 500,
    "merge-3x254": 100,
}
FRAGMENTED = {
    "restricted": {"topology_policy": "restricted"},
    "best-effort": {},
    "closest": {"prefer_closest": True},
    "by socket": {"align_by_socket": True},
    "distributed": {"distribute_over_numa": True, "topology_policy": "none"},
}


def run(context):
    prepare = {"take": _take, "policy": _admit, "merge": _merge}
    cases = load_cases(context.corpus / "cpumanager/bench.jsonl")
    for case in sorted(cases, key=lambda case: [*TARGETS, case["id"]].index(case["id"])):
        if case["op"] in prepare:
            given = case["input"]
            check(getattr(readers, case["op"])(given, context.corpus), case["expect"])
            topology = readers.topologies(context.corpus)[given["topology"]]
            seconds = measure(prepare[case["op"]](topology, given))
            go = context.go(case["go_ms"], calibration_ms=GO_CALIBRATION_MS)
            yield Figure(case["id"], seconds, "Go", go, faster_by=TARGETS.get(case["id"]))
    yield "Admission on 64 fragmented NUMA nodes of 8 CPUs, for the slowest of 6 pod sizes:"
    for name, options in FRAGMENTED.items():
        yield Figure(f"  {name}", _slowest_on_64_nodes(options), "limit", 0.1, faster_by=1)


def _take(topology, case):
    options = readers.take_options(case)
    return lambda: cpumanager.take_cpus(topology, case["count"], **options)


def _admit(topology, case):
    settings = config.KubeletConfig.from_object(case["config"]).cpu_manager
    manager = cpumanager.CPUManager(topology, settings)
    pod = Pod.from_object(case["steps"][0]["pod"])
    return lambda: (manager.admit(pod), manager.remove(pod))  # Go's figure leaves out the removal.


def _merge(topology, case):
    providers = readers.providers(case)
    return lambda: cpumanager.merge_hints(topology, providers, policy=case["policy"])


def _slowest_on_64_nodes(options):
    topology = cpumanager.synthetic_topology(
        sockets=16, cores_per_socket=16, numa_nodes_per_socket=4
    )
    settings = cpumanager.Settings(
        **{"policy": "static", "reserved_cpus": "0", "topology_policy": "best-effort", **options}
    )
    busy = CPUSet(random.Random(64).sample(range(1, topology.num_cpus), topology.num_cpus // 2))
    state = cpumanager.State(
        shared=topology.cpus - busy, assignments={f"pod{cpu}": {"app": cpu} for cpu in busy}
    )
    manager = cpumanager.CPUManager(topology, settings, state=state)

    def seconds(count):
        limits = {"cpu": count, "memory": "1Gi"}
        pod = Pod.from_object(
            {"spec": {"containers": [{"name": "a", "resources": {"limits": limits}}]}}
        )
        return measure(lambda: manager.preview(pod))

    return max(map(seconds, (4, 13, 30, 64, 125, 200)))
