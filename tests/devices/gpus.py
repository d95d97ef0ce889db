"""Short ways to write ledgers and the pods that use them."""

from nodekit import cpumanager
from nodekit.devices import Device, Ledger
from nodekit.testing import container, pod

GPU, NIC = "example.com/gpu", "example.com/nic"


def on_nodes(*nodes):
    """One device on each of these nodes, with the ids a, b, c..."""
    return [Device(chr(ord("a") + index), numa_node=node) for index, node in enumerate(nodes)]


def ledger_of(*nodes, **options):
    ledger = Ledger(**options)
    ledger.register(GPU, on_nodes(*nodes))
    return ledger


def using(name, gpus, cpus=1):
    return container(name, limits=f"cpu={cpus} memory=1Mi {GPU}={gpus}")


def wanting(name, gpus, cpus=1):
    return pod(name, containers=[using("app", gpus, cpus)])


def ids(allocation):
    """Each container's GPUs, run together."""
    return {name: "".join(each[GPU].ids) for name, each in allocation.grants.items() if GPU in each}


def manager_for(ledger, policy="restricted", *, nodes=2, **options):
    """A manager of a machine with four CPUs on each node."""
    machine = cpumanager.synthetic_topology(sockets=nodes, cores_per_socket=4, threads_per_core=1)
    settings = cpumanager.Settings(
        policy="static", reserved_cpus="0", topology_policy=policy, **options
    )
    return cpumanager.CPUManager(machine, settings, providers=[ledger])
