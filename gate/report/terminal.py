"""Blocks on a terminal or in a pipe. rich's own tables take seconds for the rows of a large fleet."""

from __future__ import annotations

import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Callable

from gate.model.text import printable
from gate.report.page import Block, Cell, Heading, Table, Words, words_of

_STYLES = {"bad": "bold red", "warn": "yellow", "good": "green", "faint": "dim", "strong": "bold"}
_GAP = "  "
_NARROWEST = 12
_DEEPEST_NOTE = 16
_CLOSE_UP = ((Heading, Words), (Heading, Table), (Words, Words))
Paint = Callable[[str, str], str]


class _Wrapper(textwrap.TextWrapper):
    """A long node set breaks after a comma."""

    wordsep_simple_re = re.compile(r"( +|(?<=,))")


def _wrapped(text: str, width: int, hang: str = "") -> list[str]:
    if len(text) <= width:
        return [text]
    return _Wrapper(width, subsequent_indent=hang, break_on_hyphens=False).wrap(text)


def _plain(words: Words) -> Words:
    return words if words.text.isprintable() else Words(printable(words.text), words.tone)


def _widths(table: Table, rows: list[list[Words]], room: int) -> list[int]:
    """Takes what is lacking from the widest of the columns that may wrap."""
    widths = [min(max(len(row[at].text) for row in rows), room) for at in range(len(table.columns))]
    wrapping = [at for at, name in enumerate(table.columns) if name.startswith("*")]
    for _ in range(sum(widths) + len(_GAP) * (len(widths) - 1) - room if wrapping else 0):
        widest = max(wrapping, key=widths.__getitem__)
        widths[widest] -= widths[widest] > _NARROWEST
    return widths


def _table(table: Table, room: int, paint: Paint) -> Iterator[str]:
    header = [Words(name[name.startswith((">", "*")) :], "strong") for name in table.columns]
    rows = [[_plain(words_of(cell)) for cell in row] for row in (header, *table.rows)]
    widths = _widths(table, rows, room)
    figures = [name.startswith(">") for name in table.columns]
    indent = " " * min(widths[0] + len(_GAP), _DEEPEST_NOTE)
    for row in rows:
        wrapped = (_wrapped(cell.text, width) for cell, width in zip(row, widths))
        for line in zip_longest(*wrapped, fillvalue=""):
            parts = []
            for text, cell, width, right in zip(line, row, widths, figures):
                padding, painted = " " * (width - len(text)), paint(text, cell.tone)
                parts.append(padding + painted if right else painted + padding)
            yield _GAP.join(parts).rstrip()
        for note in row[len(widths) :]:
            yield from (indent + paint(line, note.tone) for line in _wrapped(note.text, room - len(indent)))


def _painter() -> Paint:
    if sys.stdout.isatty():
        from rich.console import Console
        from rich.style import Style

        console = Console()
        if console.color_system and not console.no_color:
            return lambda text, tone: Style.parse(_STYLES.get(tone, "none")).render(text)
    return lambda text, tone: text


def lines(blocks: Iterable[Block], room: int, paint: Paint) -> Iterator[str]:
    previous: Block | None = None
    for block in blocks:
        if previous and (type(previous), type(block)) not in _CLOSE_UP:
            yield ""
        if isinstance(block, Table):
            yield from _table(block, room, paint)
        else:
            text, tone = _plain(Words(block.text, "strong") if isinstance(block, Heading) else block)
            hang = _GAP + (" " if re.match(r"\d\. ", text) else "")
            yield from (paint(line, tone) for line in _wrapped(text, room, hang))
        previous = block


def show(blocks: Iterable[Block]) -> None:
    room = max(shutil.get_terminal_size().columns, 40)
    sys.stdout.writelines(f"{line}\n" for line in lines(blocks, room, _painter()))


def print_columns(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Prints a table without colour, and wraps nothing."""
    print("\n".join(_table(Table(header, list(rows)), sys.maxsize, lambda text, tone: text)))
