"""The ways in which the CPU manager refuses a pod. The messages are the kubelet's."""

from __future__ import annotations

from nodekit._cpuset import CPUSet
from nodekit._pod import Container
from nodekit._reason import Reason, Rejection
from nodekit.cpumanager._merge import Alignment
from nodekit.cpumanager._pools import Pools


class Rejected(Exception):
    """Abandons an admission. Callers get a `Rejection`, never this."""

    def __init__(self, status_reason: str, message: str, reason: Reason) -> None:
        super().__init__(message)
        self.rejection = Rejection(status_reason=status_reason, message=message, reason=reason)


def misaligned(
    container: Container | None, alignment: Alignment, count: int, available: CPUSet, pools: Pools
) -> Rejected:
    free = (len(cpus & available) for cpus in pools.topology.numa_nodes.values())
    sentence = "for {subject}, {alignment}"
    if "cpu" in alignment.resources:
        sentence += "; it wants {count} exclusive CPUs, and the emptiest NUMA node has {free} free"
    return Rejected(
        "TopologyAffinityError",
        "Resources cannot be allocated with Topology locality",
        Reason(
            "topology-affinity",
            sentence,
            subject=f"container {container.name}" if container else "the pod",
            count=count,
            free=max(free),
            alignment=alignment,
        ),
    )


def part_of_a_core(container: Container, count: int, threads: int) -> Rejected:
    return Rejected(
        "SMTAlignmentError",
        f"SMT Alignment Error: requested {count} cpus not multiple cpus per core = {threads}",
        Reason(
            "part-of-a-core",
            "container {container} requests {count}, and full-pcpus-only needs a multiple "
            "of {threads}",
            container=container.name,
            count=count,
            threads=threads,
        ),
    )


def too_few_cores(container: Container, count: int, free: CPUSet, threads: int) -> Rejected:
    return Rejected(
        "SMTAlignmentError",
        "SMT Alignment Error: not enough free physical CPUs: available physical CPUs = "
        f"{len(free)}, requested CPUs = {count}, CPUs per core = {threads}",
        Reason(
            "too-few-cores",
            "container {container} wants {count} exclusive CPUs, and cores without a reserved "
            "CPU have {free} free",
            container=container.name,
            count=count,
            free=len(free),
        ),
    )


def too_few_cpus(container: Container, count: int, free: CPUSet, *, aligned: int) -> Rejected:
    # The kubelet quotes what was still missing once it had taken the aligned CPUs.
    return Rejected(
        "UnexpectedAdmissionError",
        "Allocate failed due to not enough cpus available to satisfy request: "
        f"requested={count - aligned}, available={len(free) - aligned}, which is unexpected",
        Reason(
            "too-few-cpus",
            "container {container} wants {count} exclusive CPUs, with {free} free",
            container=container.name,
            count=count,
            free=len(free),
        ),
    )
