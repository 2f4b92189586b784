"""Blocks on a terminal or in a pipe."""

from __future__ import annotations

from collections.abc import Iterable

from rich import table as rich_table
from rich.console import Console
from rich.text import Text

from gate.model.text import printable
from gate.report.page import Block, Cell, Heading, Table, lines_of

_STYLES = {"bad": "bold red", "warn": "yellow", "good": "green", "faint": "dim", "strong": "bold", "": ""}


def _text(cell: Cell) -> Text:
    return Text("\n").join(Text(printable(text), _STYLES[tone]) for text, tone in lines_of(cell))


def _table(block: Table) -> rich_table.Table:
    table = rich_table.Table(box=None, pad_edge=False, header_style="bold")
    for name in block.columns:
        table.add_column(name.lstrip(">*"), justify="right" if name[0] == ">" else "left", overflow="fold")
    for row in block.rows:
        table.add_row(*map(_text, row))
    return table


def show(blocks: Iterable[Block]) -> None:
    console = Console(highlight=False)
    for block in blocks:
        if isinstance(block, Heading):
            console.print(Text("\n" + printable(block.text), "bold"))
        else:
            console.print(_table(block) if isinstance(block, Table) else _text(block))
