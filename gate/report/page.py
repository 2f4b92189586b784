"""What a view shows, in a form that every renderer takes. All text in it is plain, and none is markup."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Union

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

Document = dict[str, Any]


class Words(NamedTuple):
    """A paragraph, or a line of a cell. tone is bad, warn, good, faint, strong or empty."""

    text: str
    tone: str = ""


Cell = Union[str, int, None, Words, list[Words]]


class Heading(NamedTuple):
    text: str


class Table(NamedTuple):
    """A column's name starts with > for figures, and with * where its text may wrap."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]


Block = Union[Words, Heading, Table]


class Sheet(NamedTuple):
    """The CSV of a view."""

    columns: Sequence[str]
    rows: Iterable[Document]


def lines_of(cell: Cell) -> list[Words]:
    if isinstance(cell, list):
        return cell
    return [cell if isinstance(cell, Words) else Words("-" if cell is None else str(cell))]


def fold(nodes: Iterable[str]) -> str:
    names = list(nodes)
    return names[0] if len(names) == 1 else str(NodeSet.fromlist(names, resolver=RESOLVER_NOGROUP))


def unfold(nodes: str) -> list[str]:
    return list(NodeSet(nodes, resolver=RESOLVER_NOGROUP))


def span(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, length, least in (("d", 86400, 2), ("h", 3600, 2), ("m", 60, 2)):
        if seconds >= length * least:
            return f"{int(seconds // length)}{unit}"
    return f"{max(seconds, 0):.0f}s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
