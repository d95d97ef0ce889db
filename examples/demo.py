"""`make demo`: explain the shop's pods on this host, or on a made-up one if it has no sysfs."""

import os
import shlex
import sys
from pathlib import Path

from nodekit import Host, HostError, cpumanager
from nodekit.cli import main

SHOP = Path(os.path.relpath(Path(__file__).parent / "shop"))


def demo(host: Host) -> int:
    command = ["explain", f"{SHOP / 'pods.yaml'}"]
    command += ["--config", f"{SHOP / 'kubelet.yaml'}", "--stats", f"{SHOP / 'summary.json'}"]
    try:
        cpumanager.discover_topology(host)
    except HostError:
        command += ["--machine", "1x4x2", "--memory", "16Gi"]
    else:
        command += ["--root", str(host.root)] if host != Host() else []
    print(f"$ nodekit {shlex.join(command)}".replace(" --stats", " \\\n    --stats"), end="\n\n")
    return main(command)


if __name__ == "__main__":
    sys.exit(demo(Host()))
