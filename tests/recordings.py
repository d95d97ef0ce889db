"""The recordings of real nodes. `data/README.md` describes their files."""

import json
from dataclasses import dataclass
from pathlib import Path

NODES = Path(__file__).parent / "data" / "nodes"


@dataclass(frozen=True)
class Recording:
    name: str

    def __str__(self):
        return self.name

    @property
    def path(self):
        return NODES / self.name

    def read(self, file):
        return json.loads((self.path / file).read_text(encoding="utf-8"))

    @property
    def expected(self):
        return self.read("expected.json")

    @property
    def earlier(self):
        """The recording of the same node that this one follows, if any."""
        return Recording(self.name.removesuffix("/later")) if self.name.endswith("/later") else None

    def pods(self):
        """The pods that the node still had, in admission order, as they were before it saw them.

        The status holds the kubelet's answers, so it goes, but for the phase of a pod that ended
        for a reason that no list of pods can foretell: it exited, or memory ran short.
        """
        pods = {pod["metadata"]["name"]: pod for pod in self.read("pods.json")["items"]}
        for pod in pods.values():
            status = pod.pop("status")
            if status["phase"] != "Running" and status.get("reason") in (None, "Evicted"):
                pod["status"] = {"phase": status["phase"]}
        return [pods[name] for name in self.expected["admissionOrder"] if name in pods]


RECORDINGS = [
    Recording(path.parent.relative_to(NODES).as_posix())
    for path in sorted(NODES.rglob("expected.json"))
]


def read_cgroup_file(host, cgroup, name):
    """Return a cgroup's file on v2 or v1, or `None` if there is no such file."""
    controller = name.partition(".")[0]
    for mount in (host.cgroup, host.cgroup / controller):
        if (path := mount / cgroup.lstrip("/") / name).exists():
            return path.read_text().strip()
    return None
