"""What a view shows, in a form that every renderer takes. All text in it is plain, and none is markup."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Union

from gate.model.counters import RECEIVED, SENT

Row = Mapping[str, object]


class Words(NamedTuple):
    """A paragraph or a cell. tone is bad, warn, good, faint, strong or empty."""

    text: str
    tone: str = ""


Cell = Union[str, int, None, Words]


class Heading(NamedTuple):
    text: str


class Table(NamedTuple):
    """A column's name starts with > for figures, and with * where its text may wrap.

    Cells beyond the last column are notes, each on a line of its own below the row.
    """

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]


Block = Union[Words, Heading, Table]


class Sheet(NamedTuple):
    """The CSV of a view."""

    columns: Sequence[str]
    rows: Iterable[Row]


def words_of(cell: Cell) -> Words:
    return cell if isinstance(cell, Words) else Words("-" if cell is None else str(cell))


def span(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, length, least in (("d", 86400, 2), ("h", 3600, 2), ("m", 60, 2)):
        if seconds >= length * least:
            return f"{int(seconds // length)}{unit}"
    return f"{max(seconds, 0):.0f}s"


def compact(amount: float | None) -> str:
    """A figure in four characters at most, in powers of 1000."""
    if amount is None:
        return "?"
    rounded = float(f"{amount:.3g}")
    power = min((len(str(int(rounded))) - 1) // 3, 7)
    figure = rounded / 1000**power
    return f"{figure:.{int(power > 0 and figure < 9.95)}f}{' kMGTPEZ'[power]}".strip()


def rises(deltas: Mapping[str, int]) -> list[str]:
    """Each counter that rose, except those of traffic."""
    return [f"{name} +{rise}" for name, rise in deltas.items() if name not in SENT and name not in RECEIVED]


def minute(iso: str | None) -> str:
    return iso[:16].replace("T", " ") if iso else "-"


def more_with_all(count: int) -> Iterator[Block]:
    """The line below a list that lacks so many rows."""
    if count > 0:
        yield Words(f"And {count} more, which --all shows.", "faint")
