"""Collecting the pods of many documents."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from nodekit._errors import ParseError, expected, raise_problems
from nodekit._pod import Pod
from nodekit._reason import Reason
from nodekit._support import documents
from nodekit.manifests._priority import PriorityClasses

_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl")


@attrs.frozen(kw_only=True)
class Manifests:
    """The pods that were found, in order, and notes on what was passed over or assumed."""

    pods: tuple[Pod, ...]
    notes: tuple[Reason, ...] = ()

    def __iter__(self) -> Iterator[Pod]:
        return iter(self.pods)

    def __len__(self) -> int:
        return len(self.pods)


class _Found(NamedTuple):
    where: tuple[str, ...]
    kind: object
    content: Any


def load(*paths: str | os.PathLike[str]) -> Manifests:
    """Read pods from files, from directories of files (sorted by name), or `-` for stdin.

    A file holds any number of pods, lists of pods and PriorityClasses. Other kinds are noted.

    Raises:
        ParseError: With every problem found, each under its file and field, or if the files
            hold no pod and no list.
    """
    found: list[_Found] = []
    problems = []
    for path in paths:
        for file in _files(path):
            try:
                found += _objects(documents.read_documents(file), (documents.display_name(file),))
            except ParseError as error:
                problems.append(error)
    return _collect(found, problems, where=[", ".join(map(documents.display_name, paths))])


def loads(text: str | bytes) -> Manifests:
    """Read pods from the content of one file.

    >>> found = loads("{metadata: {name: web}, spec: {containers: [{name: app}]}}")
    >>> [pod.full_name for pod in found.pods]
    ['default/web']
    """
    return _collect(list(_objects(documents.decode_documents(text), ())), [], where=[])


def _files(path: str | os.PathLike[str]) -> Sequence[str | os.PathLike[str]]:
    if not isinstance(path, str | os.PathLike):
        raise expected("a path; pass several as separate arguments", path)
    if path == documents.STDIN or not os.path.isdir(path):
        return [path]
    try:
        entries = sorted(Path(path).iterdir())
    except OSError as error:
        message = f"cannot be listed ({error.strerror})"
        raise ParseError(message, code="unreadable", where=[os.fspath(path)]) from None
    # As with the kubelet's static pods, hidden files are editors' leftovers.
    return [e for e in entries if e.suffix.lower() in _SUFFIXES and not e.name.startswith(".")]


def _objects(contents: Sequence[Any], where: tuple[str, ...]) -> Iterator[_Found]:
    """Yield each object of a file. A list is followed by its items."""
    present = [content for content in contents if content is not None]
    for number, content in enumerate(present, 1):
        place = (*where, f"document {number}") if len(present) > 1 else where
        if isinstance(content, list):
            content = {"items": content}
        kind = _kind(content)
        if not (isinstance(content, dict) and _is_list(content)):
            yield _Found(place, kind or "Pod", content)
            continue
        yield _Found(place, "List", content)
        items = content.get("items") or []
        if not isinstance(items, list):
            raise expected("a list", items).within(*place, "items")
        # The items of a typed list, such as a PodList, carry no kind of their own.
        item_kind = str(kind or "").removesuffix("List") or "Pod"
        for index, item in enumerate(items):
            yield _Found((*place, f"items[{index}]"), _kind(item) or item_kind, item)


def _kind(content: object) -> object:
    return content.get("kind") if isinstance(content, dict) else None


def _is_list(content: dict[Any, Any]) -> bool:
    kind = content.get("kind")
    return "items" in content if kind is None else str(kind).endswith("List")


def _named(pod: Pod, content: Any, position: int) -> Pod:
    """Complete a `generateName`, so that two such pods stay two."""
    has_name = (content.get("metadata") or {}).get("name")
    return pod if has_name else attrs.evolve(pod, name=f"{pod.name.rstrip('-')}-{position}")


def _collect(found: Iterable[_Found], problems: list[ParseError], where: list[str]) -> Manifests:
    pods: list[Pod] = []
    priorities = PriorityClasses()
    others: Counter[str] = Counter()
    for place, kind, content in found:
        try:
            if str(kind).lower() == "pod":  # So that `kind: pod` is an error, not another kind.
                pods.append(_named(Pod.from_object(content), content, len(pods) + 1))
            elif kind == "PriorityClass":
                priorities.add(content)
            else:
                others[str(kind)] += 1
        except ParseError as error:
            problems.append(error.within(*place))
    raise_problems(problems)

    has_list = others.pop("List", 0)
    skipped = [f"{count} {kind}" for kind, count in others.items()]
    if not pods and (skipped or not has_list):
        got = f"only {', '.join(skipped)}" if skipped else "none"
        raise ParseError(
            f"expected a Pod, PodList or List; found {got}", code="no-pods", where=where
        )
    notes = [*priorities.unknown(pods), *_fractional_bytes(pods)]
    if skipped:
        notes.append(Reason("other-kinds", "not pods, so left out: {kinds}", kinds=skipped))
    return Manifests(pods=tuple(map(priorities.resolve, pods)), notes=tuple(notes))


def _fractional_bytes(pods: Iterable[Pod]) -> Iterator[Reason]:
    sentence = "{pod} asks for {amount} of memory, where m means thousandths of a byte and not Mi"
    for pod in pods:
        amounts = (r.amount("memory") for c in pod.all_containers for r in (c.limits, c.requests))
        if tiny := next((q for q in amounts if q and str(q).endswith("m") and q < "1Mi"), None):
            yield Reason("millibytes", sentence, pod=pod.full_name, amount=tiny)
