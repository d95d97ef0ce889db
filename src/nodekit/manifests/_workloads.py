"""Turning workloads into pods, so that each pod is counted once and has a name of its own."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import attrs

from nodekit._errors import ParseError, add_problem, raise_problems
from nodekit._pod import Pod
from nodekit._reason import Reason
from nodekit.manifests._sources import Key, Source

_OWNER_KIND = {"ReplicaSet": "Deployment", "Job": "CronJob"}
_NAMES_SHOWN = 10


def counted_once(sources: Sequence[Source], notes: list[Reason]) -> list[Source]:
    """Leave out the workloads whose pods are listed, or which another workload stands for."""
    workloads = _by_key(sources)
    listed = {
        owner
        for source in sources
        if source.kind == "Pod"
        for owner in _ancestors(source, workloads)
    }
    # In a cluster's own listing, a workload without pods has none: an idle CronJob, say.
    listings = {source.found.file for source in sources if source.kind == "Pod" and source.is_live}
    kept, with_pods, owned, without_pods = [], [], [], []
    for source in sources:
        if source.kind == "Pod":
            kept.append(source)
        elif source.key in listed:
            with_pods.append(source)
        elif any(
            key[0] == _OWNER_KIND.get(source.kind) and key in workloads for key in source.owners
        ):
            owned.append(source)
        elif source.count and source.is_live and source.found.file in listings:
            without_pods.append(source)
        else:
            kept.append(source)
    sentence = "workloads whose own pods are listed ({count}) add none: {workloads}"
    notes += _naming("pods-listed", sentence, list(map(str, with_pods)))
    sentence = "workloads whose owner is listed ({count}) add no pods: {workloads}"
    notes += _naming("owner-listed", sentence, list(map(str, owned)))
    sentence = "workloads that have no pod in their listing ({count}) add none: {workloads}"
    notes += _naming("no-pods-listed", sentence, list(map(str, without_pods)))
    expanded = [source for source in kept if source.kind != "Pod"]
    sentence = "all replicas count as being on this node: {workloads}"
    notes += _naming("workloads", sentence, [f"{s} ({s.count})" for s in expanded if s.count])
    idle = [f"{source} {source.why_none}" for source in expanded if not source.count]
    notes += _naming("no-replicas", "workloads that run no pods ({count}): {workloads}", idle)
    return kept


def expand(decoded: Sequence[tuple[Source, Pod]]) -> list[Pod]:
    """Return every pod, in order. Replicas are numbered as a StatefulSet's are."""
    taken = {pod.full_name for source, pod in decoded if source.kind == "Pod"}
    for source, pod in decoded:
        if source.kind == "StatefulSet":
            taken.update(f"{pod.full_name}-{number}" for number in _ordinals(source))
    pods: list[Pod] = []
    for source, pod in decoded:
        # The position completes a `generateName`, so that two such objects stay two.
        stem = source.name or f"{pod.name.rstrip('-')}-{len(pods) + 1}"
        if source.kind == "Pod":
            pods.append(pod if source.name else attrs.evolve(pod, name=stem))
            continue
        if source.kind != "StatefulSet":  # Whose names are real, and so are never changed.
            stem = _claim_stem(stem, source, taken)
        pods += (attrs.evolve(pod, name=f"{stem}-{number}") for number in _ordinals(source))
    return pods


def _ordinals(source: Source) -> range:
    return range(source.first_ordinal, source.first_ordinal + source.count)


def _claim_stem(stem: str, source: Source, taken: set[str]) -> str:
    while True:
        names = {f"{source.namespace}/{stem}-{number}" for number in _ordinals(source)}
        if taken.isdisjoint(names):
            taken |= names
            return stem
        stem += f"-{source.kind.lower()}"


def _by_key(sources: Sequence[Source]) -> dict[Key, Source]:
    workloads: dict[Key, Source] = {}
    problems: list[ParseError] = []
    for source in sources:
        if source.kind != "Pod" and source.name:
            first = workloads.setdefault(source.key, source)
            if first is not source:
                message = f"{source} is given twice, first in {': '.join(first.found.where)}"
                error = ParseError(f"{message}; keep one", code="duplicate")
                add_problem(problems, error.within(*source.found.where))
    raise_problems(problems)
    return workloads


def _ancestors(pod: Source, workloads: dict[Key, Source]) -> Iterator[Key]:
    """No chain of built-in kinds is longer than pod, ReplicaSet or Job, Deployment or CronJob."""
    above = (workloads[key].owners for key in pod.owners if key in workloads)
    return itertools.chain(pod.owners, *above)


def _naming(code: str, sentence: str, names: list[str]) -> list[Reason]:
    shown = names[:_NAMES_SHOWN]
    if len(names) > _NAMES_SHOWN:
        shown.append(f"and {len(names) - _NAMES_SHOWN} more")
    return [Reason(code, sentence, count=len(names), workloads=shown)] if names else []
