"""Writing the /sys and /proc files of made-up hosts."""

from nodekit import CPUSet, Host
from tests.builders import write

CPUS = "sys/devices/system/cpu"
NODES = "sys/devices/system/node"


def write_files(root, files):
    """Write kernel files, given as path to content. A content of `None` removes the file."""
    for name, content in files.items():
        if content is None:
            (root / name).unlink(missing_ok=True)
        else:
            write(root / name, f"{content}\n")
    return Host(root)


def mask(cpus):
    """A CPU list as the kernel's comma-separated 32-bit words."""
    bits = sum(1 << cpu for cpu in CPUSet(cpus))
    shifts = range(0, bits.bit_length() or 1, 32)
    return ",".join(f"{bits >> shift & 0xFFFFFFFF:08x}" for shift in reversed(shifts))


def per_cpu(name, values):
    """One file of many CPUs, given as CPU list to content."""
    return {
        f"{CPUS}/cpu{cpu}/{name}": value for cpus, value in values.items() for cpu in CPUSet(cpus)
    }


def sysfs(cores, *, sockets=None, nodes=None, caches="", old_names=False):
    """Return the files of a machine. `cores`, `sockets` and `caches` are spaced CPU lists.

    `nodes` maps each NUMA node's id to its CPUs. By default there is one socket and one node.
    """
    online = str(CPUSet(",".join(cores.split())))
    core_file = "thread_siblings" if old_names else "core_cpus"
    socket_file = "core_siblings" if old_names else "package_cpus"
    files = {f"{CPUS}/online": online}
    files |= per_cpu(f"topology/{core_file}", {cpus: mask(cpus) for cpus in cores.split()})
    for number, cpus in enumerate((sockets or online).split()):
        files |= per_cpu(f"topology/{socket_file}", {cpus: mask(cpus)})
        files |= per_cpu("topology/physical_package_id", {cpus: number})
    for number, cpus in enumerate(caches.split()):
        for name, value in {"level": 3, "id": number, "shared_cpu_map": mask(cpus)}.items():
            files |= per_cpu(f"cache/index3/{name}", {cpus: value})
    for node, cpus in ({0: online} if nodes is None else nodes).items():
        files[f"{NODES}/node{node}/cpumap"] = mask(cpus)
    return files


def small_host():
    """Return the files of a host with four CPUs, 8Gi of memory and no cgroups."""
    return sysfs("0,2 1,3") | {"proc/meminfo": "MemTotal:        8388608 kB"}


def make_unreadable(path):
    """Put a link to itself in a file's place. Unlike a file mode, that stops root too."""
    path.unlink(missing_ok=True)
    path.symlink_to(path.name)
    return path
