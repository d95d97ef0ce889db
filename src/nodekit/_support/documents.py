"""The one way to read a user's JSON or YAML file."""

from __future__ import annotations

import codecs
import json
import os
import re
import sys
from typing import Any

from nodekit._errors import ParseError, expected, quote
from nodekit._support.kernel import PathLike
from nodekit._support.lazy import import_extra

MAX_BYTES = 256 << 20
STDIN = "-"

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # Before UTF-16, whose mark it begins with.
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SLIPS = (
    (r"^```", "a Markdown fence is not part of the data; remove it"),
    (r"^[ \t]*//", "neither JSON nor YAML has // comments; remove it"),
    (r"(?:^|: |- )[ \t]*\{\{[-. ]", "this is a template; render it first, as `helm template` does"),
    (r"(?:^[ \t]*|:)\u00a0", "a no-break space (U+00A0) stands where a plain space should"),
)
_SPACE = re.compile(r"\s*")


def display_name(path: PathLike) -> str:
    return "standard input" if path == STDIN else os.fspath(path)


def read_documents(path: PathLike) -> list[Any]:
    """Return the documents of a file, or of standard input for `-`. An empty one is None."""
    try:
        return decode_documents(_read(path))
    except ParseError as error:
        raise error.within(display_name(path)) from None


def read_document(path: PathLike) -> Any:
    """Return the only document of a file that is not empty."""
    documents = [document for document in read_documents(path) if document is not None]
    if len(documents) != 1:
        raise expected("one JSON or YAML document", len(documents)).within(display_name(path))
    return documents[0]


def decode_documents(data: bytes | str) -> list[Any]:
    """Decode JSON, several JSON values in a row, or YAML."""
    text = data.removeprefix("\ufeff") if isinstance(data, str) else _decode_text(data)
    try:
        return _decode(text)
    except ParseError as error:
        raise (_likely_cause(text) or error) if error.code == "syntax" else error from None


def _likely_cause(text: str) -> ParseError | None:
    """Name the slips for which a parser blames the wrong line, or says nothing of use."""
    for pattern, cause in _SLIPS:
        if match := re.search(pattern, text, re.MULTILINE):
            line = text.count("\n", 0, match.start()) + 1
            return ParseError(cause, code="syntax", where=[f"line {line}"])
    return None


def _decode(text: str) -> list[Any]:
    if not text.lstrip().startswith(("{", "[")):
        return _decode_yaml(text)
    try:
        return _decode_json(text)
    except json.JSONDecodeError as error:
        where = [f"line {error.lineno}, column {error.colno}"]
        not_json = ParseError(f"not valid JSON: {error.msg}", code="syntax", where=where)
    try:
        return _decode_yaml(text)  # YAML in flow style starts the same way.
    except ImportError:
        raise not_json from None
    except ParseError as error:
        raise (not_json if error.code == "syntax" else error) from None


def _read(path: PathLike) -> bytes:
    try:
        if path == STDIN:
            data = sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b""
        else:
            with open(path, "rb") as file:
                data = file.read(MAX_BYTES + 1)
    except OSError as error:
        message = f"cannot be read ({error.strerror}); expected a JSON or YAML file"
        raise ParseError(message, code="unreadable") from None
    if len(data) > MAX_BYTES:
        raise ParseError(f"larger than the limit of {MAX_BYTES >> 20} MiB", code="too-large")
    return data


def _decode_text(data: bytes) -> str:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and data[:2].count(0) == 1:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        message = f"{quote(data[error.start : error.end])} is not text; save the file as UTF-8"
        raise ParseError(message, code="encoding", where=[f"line {line}"]) from None


def _decode_json(text: str) -> list[Any]:
    decoder = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_int=_short_integer)
    documents, position = [], 0
    text = text.rstrip()
    while position < len(text):
        space = _SPACE.match(text, position)
        try:
            document, position = decoder.raw_decode(text, space.end() if space else position)
        except RecursionError:
            raise ParseError("nested too deeply", code="too-large") from None
        documents.append(document)
    return documents


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        first_seen = {key: index for index, (key, _) in reversed(list(enumerate(pairs)))}
        key = next(key for index, (key, _) in enumerate(pairs) if first_seen[key] < index)
        raise ParseError(f"the key {quote(key)} appears twice; keep one", code="duplicate")
    return mapping


def _short_integer(digits: str) -> int:
    if len(digits) > 1000:
        raise expected("a number of at most 1000 digits", digits, code="too-large")
    return int(digits)


def _decode_yaml(text: str) -> list[Any]:
    if not text.strip():
        return []
    import_extra("yaml", extra="yaml", purpose="reading YAML")
    from nodekit._support.yaml_loader import load_all

    return load_all(text)
