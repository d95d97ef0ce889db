"""The whole `explain` command, on ten times the pods and on files that are past a limit."""

import itertools
import tempfile
from pathlib import Path

import yaml

from benchmarks.harness import Figure, check
from nodekit.testing import pod
from tests.builders import write
from tests.manifests import oversized

SMALL, LARGE = 1100, 11_000
MOST_GROWTH = 12
MOST_SECONDS = 2
_CLASSES = (
    {"limits": "cpu=1 memory=64Mi"},
    {"requests": "cpu=1m memory=1Mi"},
    {"requests": "cpu=10m", "priorityClassName": "system-node-critical"},  # These preempt.
    {},
)


def run(context):
    with tempfile.TemporaryDirectory() as name:
        yield from _refusals(Path(name))
        yield from _scaling(Path(name))


def _refusals(directory):
    for case, (says, _) in oversized.CASES.items():
        result = oversized.explain(*oversized.arguments(case, directory))
        check((result.status, says in result.err), (2, True))
        yield Figure(f"refuse {case}", result.seconds, "the bound", MOST_SECONDS, within=1)


def _scaling(directory):
    for count in (SMALL, LARGE):
        pods = [pod(f"p{index}", **_CLASSES[index % 4]) for index in range(count)]
        listing = {"kind": "List", "items": pods}
        write(directory / f"{count}.JSON", listing)
        write(directory / f"{count}.YAML", yaml.safe_dump(listing))
    for form, output, policy in itertools.product(
        ("JSON", "YAML"), ("--json", "tables"), ("none", "static")
    ):
        # With the default of 110, nearly all would be refused, which is the cheap case.
        settings = {"maxPods": LARGE, "cpuManagerPolicy": policy, "reservedSystemCPUs": "0"}
        options = ["--config", write(directory / "kubelet.json", settings)]
        options += [output] if output == "--json" else []
        small, large = (
            oversized.explain(directory / f"{count}.{form}", *options) for count in (SMALL, LARGE)
        )
        check((small.err, large.err), ("", ""))
        name = f"{LARGE:,} {form}, {output}, {policy}"
        yield Figure(name, large.seconds, f"{SMALL:,} pods", small.seconds, within=MOST_GROWTH)
        growth = large.peak_bytes / small.peak_bytes
        yield (
            f"{'  its peak memory':<34}{large.peak_bytes >> 20:>5} MiB  {f'{SMALL:,} pods':<13}"
            f"{small.peak_bytes >> 20:>5} MiB {f'{growth:.2f}x as much':>17}  "
            f"{'ok' if growth <= MOST_GROWTH else 'MISS'} (<= {MOST_GROWTH}x)"
        )
