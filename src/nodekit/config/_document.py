"""Finding the KubeletConfiguration in whatever it is wrapped in."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import attrs

from nodekit._errors import ParseError, expected
from nodekit._support import documents
from nodekit._support.fields import Fields, unwrap
from nodekit._support.kernel import PathLike
from nodekit._support.spelling import closest
from nodekit.config._names import FIELDS

KIND = "KubeletConfiguration"


@attrs.frozen
class Document:
    """The fields of one file, and where they stand in it."""

    values: Mapping[Any, Any]
    where: tuple[str, ...] = ()
    is_configz: bool = False
    """Whether a kubelet served it, with its defaults applied and empty values left out."""


def read_document(path: PathLike) -> Document:
    return find_document(documents.read_documents(path), (documents.display_name(path),))


def find_document(contents: Iterable[object], where: tuple[str, ...] = ()) -> Document:
    """Return the only configuration among some decoded documents."""
    present = [unwrap(content) for content in contents if content is not None]
    found = [document for content in present for document in _within(content, where)]
    if len(found) == 1:
        return found[0]
    if not found and len(present) == 1:
        return _fragment(present[0], where)
    error = expected(f"one document of kind {KIND}", len(found), code="not-a-config")
    raise error.within(*where)


def _within(content: Any, where: tuple[str, ...], *, is_item: bool = False) -> Iterator[Document]:
    fields = Fields(content)
    kind, served, data = (fields.raw(name) for name in ("kind", "kubeletconfig", "data"))
    if kind == KIND and isinstance(content, Mapping):
        yield Document(content, where)
    elif isinstance(served, Mapping):
        yield Document(served, where, is_configz=True)
    elif kind in (None, "ConfigMap") and isinstance(data, Mapping):
        for key, text in data.items():
            if isinstance(text, str) and KIND in text:
                yield from _embedded(text, (*where, f"data.{key}"))
    elif not is_item and isinstance(items := fields.raw("items"), list):
        for index, item in enumerate(items):
            yield from _within(item, (*where, f"items[{index}]"), is_item=True)


def _embedded(text: str, where: tuple[str, ...]) -> Iterator[Document]:
    try:
        contents = documents.decode_documents(text)
    except ParseError as error:
        raise error.within(*where) from None
    for content in contents:
        if isinstance(content, dict) and content.get("kind") == KIND:
            yield Document(content, where)


def _fragment(content: object, where: tuple[str, ...]) -> Document:
    """A few fields with no `kind` are a configuration too, unless they look like something else."""
    if isinstance(content, Mapping):
        if (kind := content.get("kind")) is not None:
            what = f"a ConfigMap that holds a {KIND}" if kind == "ConfigMap" else repr(KIND)
            raise expected(what, kind, code="not-a-config").within(*where, "kind")
        settings = FIELDS - {"apiVersion", "kind"}
        names = [name for name in content if name not in ("apiVersion", "kind")]
        if settings & set(names) or all(closest(name, settings) for name in names[:10]):
            return Document(content, where)
    raise expected(f"a mapping of kind {KIND}", content, code="not-a-config").within(*where)
