"""Tables of thousands of rows. rich's own lays out each cell twice, and keeps them all."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment
from rich.text import Text

_GAP = "  "


def lines(
    console: Console, headers: Sequence[str], rows: Sequence[Sequence[Text]], right: Collection[int]
) -> Iterator[list[Segment]]:
    """Yield each line of a table that looks like the short ones."""
    heading = [Text(header, "bold") for header in headers]
    columns = zip(heading, *rows, strict=True)
    widths = [max(1, *(cell_len(cell.plain) for cell in column)) for column in columns]
    widths = _fitted(widths, console.width - len(_GAP) * (len(widths) - 1))

    def draw(row: Sequence[Text]) -> Iterator[list[Segment]]:
        styles = [console.get_style(cell.style) if cell.style else None for cell in row]
        cells = (_wrapped(console, cell, width) for cell, width in zip(row, widths, strict=True))
        for parts in zip_longest(*cells, fillvalue=""):
            line: list[Segment] = []
            for index, part in enumerate(parts):
                padding = " " * (widths[index] - cell_len(part))
                before, after = (padding, "") if index in right else ("", padding)
                line += Segment(before), Segment(part, styles[index]), Segment(after + _GAP)
            yield [*line, Segment.line()]

    yield from draw(heading)
    rule = "-" if console.options.ascii_only else "\N{BOX DRAWINGS LIGHT HORIZONTAL}"
    yield [Segment(rule * (sum(widths) + len(_GAP) * (len(widths) - 1))), Segment.line()]
    for row in rows:
        yield from draw(row)


def _fitted(widths: list[int], room: int) -> list[int]:
    """Narrow the widest columns until all fit. A wide character needs two cells."""
    cap = max(room, 2)
    while cap > 2 and sum(min(width, cap) for width in widths) > room:
        cap -= 1
    return [min(width, cap) for width in widths]


def _wrapped(console: Console, cell: Text, width: int) -> list[str]:
    if cell_len(cell.plain) <= width:
        return [cell.plain]
    return [line.plain.rstrip() for line in cell.wrap(console, width, overflow="fold")]
