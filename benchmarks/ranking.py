"""Ranking pods for memory eviction."""

from benchmarks.harness import Figure, check, measure
from nodekit import Pod, Summary, eviction
from tests.conformance.areas import eviction as readers
from tests.conformance.replay import load_cases

GO_MS = {110: 3.3, 1000: 54, 10_000: 833}
GO_CALIBRATION_MS = 18


def run(context):
    cases = load_cases(context.corpus / "eviction/bench.jsonl.gz")
    while cases:  # One at a time, so that the collector does not walk the others.
        yield from _figures(cases.pop(0), context)


def _figures(case, context):
    given = case["input"]
    check(readers.rank(given, context.corpus), case["expect"])

    def decode():
        return list(map(Pod.from_object, given["pods"])), Summary.from_object(given["summary"])

    pods, summary = decode()
    go = context.go(GO_MS[len(pods)], calibration_ms=GO_CALIBRATION_MS)
    ranking = measure(lambda: eviction.rank(pods, summary))
    yield Figure(f"rank {len(pods):,} decoded pods", ranking, "Go", go, faster_by=10)
    yield Figure("  decoding them and their stats", measure(decode), "ranking them", ranking)
