"""`make coverage`: the share of branches that the tests took, from coverage.py's JSON report.

coverage.py's own total mixes in statements, which flatter it. This counts branches alone.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

LEAST_PERCENT = 95

# Each name is a package or module of nodekit. The longest that matches a file decides.
DECIDING = """
    cpumanager qos eviction pleg featuregates status gc events probes devices
    config manifests node cgroups
    _pod _stats _thresholds _hints _quantity _cpuset _duration _reason _errors
""".split()  # noqa: SIM905
# These carry decisions to or from a kernel, a server or a terminal. They are reported, not held.
EDGES = """
    cli testing runtime _support _host _clock __init__ __main__
    cgroups/_filesystem cgroups/_systemd cpumanager/_affinity pleg/_prometheus
    eviction/_evictor eviction/_readers eviction/_wakeups
    probes/_grpc probes/_http probes/_network
""".split()  # noqa: SIM905


class Count(NamedTuple):
    taken: int
    total: int

    @property
    def percent(self) -> float:
        return 100 * self.taken / self.total if self.total else 100

    def __str__(self) -> str:
        return f"{self.percent:6.1f}%  {self.taken}/{self.total}"


def add(counts: Iterable[Count]) -> Count:
    return Count(*map(sum, zip(Count(0, 0), *counts, strict=True)))


def read(report: Path) -> dict[str, Count]:
    counts = {}
    for file, measured in json.loads(report.read_text(encoding="utf-8"))["files"].items():
        module = Path(file).with_suffix("").as_posix().rpartition("src/nodekit/")[2]
        summary = measured["summary"]
        counts[module] = Count(summary["covered_branches"], summary["num_branches"])
    return counts


def part_of(module: str) -> str:
    names = [name for name in (*DECIDING, *EDGES) if f"{module}/".startswith(f"{name}/")]
    if not names:
        sys.exit(f"{module} is in neither DECIDING nor EDGES of checks/branches.py")
    return max(names, key=len)


def main(report: Path) -> int:
    counts = read(report)
    parts = {module: part_of(module) for module in counts}
    if unmeasured := {*DECIDING, *EDGES} - {*parts.values()}:
        sys.exit(f"the report has no file of {', '.join(sorted(unmeasured))}")
    for title, names in (("Edges", EDGES), ("Deciding code", DECIDING)):
        print(title)
        for name in names:
            if (count := add(counts[m] for m in counts if parts[m] == name)).total:
                print(f"  {name:30}{count}")
    deciding = {module: counts[module] for module in counts if parts[module] in DECIDING}
    print("Its weakest files")
    for module in sorted(deciding, key=lambda module: deciding[module].percent)[:8]:
        print(f"  {module:30}{deciding[module]}")
    whole = add(deciding.values())
    print(f"{'All of nodekit':32}{add(counts.values())}")
    print(f"{'The deciding code':32}{whole}, and {LEAST_PERCENT}% is required")
    return 0 if whole.total and whole.percent >= LEAST_PERCENT else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
