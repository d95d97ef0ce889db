import itertools

from nodekit import eviction
from tests.conformance.replay import reader


@reader
def rank(case, corpus):
    ranking = eviction.rank(
        case["pods"], case["summary"], signal=case["signal"], layout=case["layout"]
    )
    ties = itertools.groupby(ranking, key=lambda candidate: candidate.key)
    return {"order": [sorted(candidate.pod.name for candidate in tied) for _, tied in ties]}
