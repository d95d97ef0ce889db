"""PyYAML's safe loader, made to refuse what it would otherwise misread or choke on."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import yaml

from nodekit._errors import ParseError, quote

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 2_000_000
MAX_NUMBER_LENGTH = 1000

if TYPE_CHECKING:
    _SafeLoader = yaml.SafeLoader
else:
    _SafeLoader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(_SafeLoader):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._checked: set[yaml.Node] = set()

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        # Checked before the first merge, whose keys may be overridden on purpose.
        if node not in self._checked:
            self._checked.add(node)
            _refuse_repeated_keys(node)
        super().flatten_mapping(node)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        kind = node.tag.rpartition(":")[2]
        is_number = kind in ("int", "float")
        if is_number and len(node.value) > MAX_NUMBER_LENGTH:
            raise _error(f"a number is longer than {MAX_NUMBER_LENGTH} digits", node.start_mark)
        # Kubernetes has no dates and no base 60, and "=" is just text.
        if kind in ("timestamp", "value") or (is_number and ":" in node.value):
            return node.value
        try:
            return super().construct_object(node, deep)
        except ParseError:
            raise
        except (ValueError, LookupError, TypeError):
            raise _error(f"{quote(node.value)} is not a valid {kind}", node.start_mark) from None


def load_all(text: str) -> list[Any]:
    try:
        _check_size(text)
        return list(yaml.load_all(text, _Loader))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        lines = text.split("\n")
        line = lines[mark.line] if mark and mark.line < len(lines) else ""
        tabbed = "\t" in line[: len(line) - len(line.lstrip())]
        cause = "indent with spaces, not tabs" if tabbed else error.problem
        near = f", near {quote(line.strip())}" if line.strip() else ""
        raise _error(f"not valid YAML: {cause}{near}", mark) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise _error(f"not valid YAML: {str(error).splitlines()[0]}", None) from None


def _check_size(text: str) -> None:
    """Measure the event stream first: the C loader overflows its stack on deep nesting."""
    sizes: dict[str, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    values = aliased = 0
    for event in yaml.parse(text, _Loader):
        values += 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values))
            if len(open_collections) > MAX_DEPTH:
                raise _error(f"nested over {MAX_DEPTH} deep", event.start_mark, "too-large")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            if anchor:
                sizes[anchor] = values - start
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in open_collections):
                raise _error(f"the alias {quote(event.anchor)} contains itself", event.start_mark)
            size = sizes.get(event.anchor or "", 0)
            values, aliased = values + size, aliased + size
            if aliased > MAX_ALIASED_VALUES:
                message = f"aliases expand to over {MAX_ALIASED_VALUES} values"
                raise _error(message, event.start_mark, "too-large")


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in node.value:
        if isinstance(key.value, Hashable) and not key.tag.endswith(":merge"):
            if key.value in seen:
                message = f"the key {quote(key.value)} appears twice; keep one"
                raise _error(message, key.start_mark, "duplicate")
            seen.add(key.value)


def _error(message: str, mark: Any, code: str = "syntax") -> ParseError:
    return ParseError(message, code=code, where=[f"line {mark.line + 1}"] if mark else ())
