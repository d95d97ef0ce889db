"""The look that all commands share."""

from __future__ import annotations

import io
import itertools
import sys
from collections.abc import Collection, Iterable, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.segment import Segments
from rich.table import Table
from rich.text import Text

from nodekit._errors import printable
from nodekit.cli._views import long_table

WIDTH = 100
LONG = 500
"""Rows past which a table is printed piece by piece."""
_LINES_AT_ONCE = 500


class Page:
    """Standard output, at most 100 columns wide. Nothing printed is ever read as markup."""

    def __init__(self) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        self._console = Console(markup=False, emoji=False, highlight=False)
        if not self._console.is_terminal or self._console.width > WIDTH:
            self._console.width = WIDTH

    @property
    def width(self) -> int:
        return self._console.width

    def heading(self, title: str) -> None:
        self.show(Text("\n") + text(title, "bold"))

    def line(self, content: object, style: str = "") -> None:
        self.show(text(content, style))

    def facts(self, rows: Iterable[tuple[str, object]]) -> None:
        grid = Table.grid(padding=(0, 2))
        grid.add_column(style="bold", no_wrap=True)
        grid.add_column(overflow="fold")
        for label, fact in rows:
            grid.add_row(text(label), text(fact))
        self.show(grid)

    def table(
        self,
        headers: Sequence[str],
        rows: Iterable[Sequence[object]],
        *,
        right: Collection[int] = (),
    ) -> None:
        """Print a table. Long cells wrap; nothing is ever cut off."""
        cells = [list(map(text, row)) for row in rows]
        if len(cells) > LONG:
            lines = long_table.lines(self._console, headers, cells, right)
            while piece := list(itertools.chain(*itertools.islice(lines, _LINES_AT_ONCE))):
                self.show(Segments(piece))
            return
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for index, header in enumerate(headers):
            table.add_column(header, overflow="fold", justify="right" if index in right else "left")
        for row in cells:
            table.add_row(*row)
        self.show(table)

    def show(self, renderable: RenderableType) -> None:
        with self._console.capture() as capture:
            self._console.print(renderable)
        # rich pads every row to the full width, which only clutters files and diffs.
        sys.stdout.writelines(f"{line.rstrip()}\n" for line in capture.get().splitlines())


def text(content: object, style: str = "") -> Text:
    return content if isinstance(content, Text) else Text(printable(str(content)), style)
