"""The geometry of the page's heat map, trend lines and leaves. The template draws them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

from gate.model.text import name_order
from gate.report.documents import LeafCell, LeafRow, RailCell, RailsView
from gate.report.layouts.parts import far_end, figure

_NODES_A_PANEL = 32
LINE_WIDTH, LINE_HEIGHT = 160, 36


class Column(NamedTuple):
    node: str
    drained: bool
    cells: list[tuple[int, str, str]]  # the rail's row, its shade, and its words
    heights: Mapping[int, int] = {}  # by row, how many rails a joined cell spans


class Panel(NamedTuple):
    """Neighbouring nodes, so that a bad leaf shows as a stripe."""

    rails: list[str]
    columns: list[Column]


class Line(NamedTuple):
    label: str
    points: str
    last: tuple[float, float]
    words: str
    far_end: str
    falling: bool


class LeafGrid(NamedTuple):
    """A row has its nodes, and each leaf with the number of rails that it spans."""

    rails: list[str]
    rows: list[tuple[str, list[tuple[LeafCell | None, int]]]]


def leaf_grid(rows: list[LeafRow]) -> LeafGrid:
    rails = sorted({rail for row in rows for rail in row["leaves"]}, key=name_order)
    spans = ([(cell, len(list(run))) for cell, run in groupby(map(row["leaves"].get, rails))] for row in rows)
    return LeafGrid(rails, [(row["nodes"], cells) for row, cells in zip(rows, spans)])


def _shade(cell: RailCell) -> str:
    if cell["value"] is None:
        return "dead" if cell["low"] else "none"
    share = cell["value"] / cell["expected"] if cell["expected"] else 1
    if cell["low"]:
        return "dead" if share < 0.5 else "poor" if share < 0.9 else "low"
    return "falling" if cell["falling"] else "good"


def _words(*cells: RailCell) -> str:
    first, last = cells[0], cells[-1]
    rails = f"rail {first['rail']}" if first is last else f"rails {first['rail']} to {last['rail']}"
    figures = (
        f"{' '.join(figure(cell['value']) for cell in cells)} Gb/s, expected {figure(first['expected'])}"
    )
    return f"{first['node']} {rails}: {figures}, {first['verdict']}, {first['time'][:10]}"


def _column(node: str, drained: bool, cells: list[RailCell], rails: list[str], join: bool) -> Column:
    def kind(placed: tuple[int, RailCell]) -> object:
        """The same for good rails in adjoining rows that differ only in their figures."""
        place, cell = placed
        if not join or _shade(cell) != "good":
            return place
        return rails.index(cell["rail"]) - place, cell["expected"], cell["verdict"], cell["time"][:10]

    runs = [[cell for _, cell in run] for _, run in groupby(enumerate(cells), kind)]
    by_row = {rails.index(run[0]["rail"]): run for run in runs}
    squares = [(row, _shade(run[0]), _words(*run)) for row, run in by_row.items()]
    return Column(node, drained, squares, {row: len(run) for row, run in by_row.items() if run[1:]})


def heat_map(cells: list[RailCell], drained: set[str], join: bool = False) -> Iterator[Panel]:
    """The nodes by rails, in panels. A drained node has a column even if no sweep has measured it.

    join makes one cell of a node's adjoining good rails, which keeps a large fleet's page small.
    """
    nodes: dict[str, list[RailCell]] = {node: [] for node in drained if cells}
    for cell in cells:
        nodes.setdefault(cell["node"], []).append(cell)
    names = sorted(nodes, key=name_order)
    for start in range(0, len(names), _NODES_A_PANEL):
        some = names[start : start + _NODES_A_PANEL]
        rails = sorted({cell["rail"] for node in some for cell in nodes[node]}, key=name_order)
        yield Panel(rails, [_column(node, node in drained, nodes[node], rails, join) for node in some])


def _line(label: str, each: RailCell, cable: str = "") -> Iterator[Line]:
    """The axis spans at least a fifth of the highest figure, so that noise stays flat."""
    known = [(night, value) for night, value in enumerate(each["trend"]) if value is not None]
    if not known:
        return
    top = max(value for _, value in known) or 1
    reach = max(top - min(value for _, value in known), top / 5)
    step = LINE_WIDTH / max(len(each["trend"]) - 1, 1)
    points = [
        (round(night * step, 1), round((top - value) / reach * LINE_HEIGHT, 1)) for night, value in known
    ]
    words = f"{figure(known[0][1])} → {figure(known[-1][1])} Gb/s"
    yield Line(label, " ".join(f"{x},{y}" for x, y in points), points[-1], words, cable, each["falling"])


def rail_lines(rails: RailsView) -> list[Line]:
    return [line for rail in rails["rails"] for line in _line(f"rail {rail['rail']}", rail)]


def falling_lines(rails: RailsView) -> list[Line]:
    falling, lines = [cell for cell in rails["cells"] if cell["falling"]], list[Line]()
    for cell in sorted(falling, key=lambda cell: cell["change"] or 0):
        lines += _line(f"{cell['node']} rail {cell['rail']}", cell, far_end(cell))
    return lines
