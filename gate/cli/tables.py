"""Plain columns for the commands that run on a node."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gate.model.text import printable


def print_columns(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [["-" if cell is None else printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip())
