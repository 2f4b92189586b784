"""The view of rails."""

from __future__ import annotations

from collections.abc import Iterator

from gate.model.text import counted, name_order
from gate.report.documents import RailCell, RailsView
from gate.report.layouts.parts import MOST_NODES, by_eight, far_end, figure, slow_fabric
from gate.report.page import Block, Cell, Heading, Sheet, Table, Words, minute

_NIGHTS_SHOWN = 10


def summary(document: RailsView) -> Words:
    if not (sweep := document["sweep"]):
        return Words("No sweep is known to have measured a rail.")
    cells = [cell for cell in document["cells"] if cell["in_last_sweep"]]
    nodes = counted(len({cell["node"] for cell in cells}), "node")
    low, falling = sum(cell["low"] for cell in cells), sum(cell["falling"] for cell in document["cells"])
    when = f"Sweep {sweep['id']} ({sweep['kind']}, {minute(sweep['started'])} UTC) and since"
    return Words(f"{when}: {nodes}, {counted(low, 'low rail')}, {falling} falling.", "strong")


def _figure(cell: RailCell | None) -> Cell:
    if not cell:
        return ""
    sign = "*" if cell["low"] else "v" if cell["falling"] else ""
    return Words(sign + figure(cell["value"]), {"*": "bad", "v": "warn"}.get(sign, ""))


def _matrix(cells: list[RailCell], everything: bool) -> Iterator[Block]:
    nodes: dict[str, dict[str, RailCell]] = {}
    for cell in cells:
        nodes.setdefault(cell["node"], {})[cell["rail"]] = cell
    count = len(nodes)
    if count > MOST_NODES and not everything:
        stand_out = {cell["node"] for cell in cells if cell["low"] or cell["falling"]}
        nodes = {node: own for node, own in nodes.items() if node in stand_out}
    for some in by_eight(sorted({rail for own in nodes.values() for rail in own}, key=name_order)):
        rows = [[node, "", *(_figure(own.get(rail)) for rail in some)] for node, own in nodes.items()]
        yield Table(("*NODE", "RAIL", *(f">{rail}" for rail in some)), rows)
    if nodes:
        yield Words("In Gb/s. * is low (under the expected figure, or doubted), and v is falling.", "faint")
    if len(nodes) < count:
        others = counted(count - len(nodes), "node")
        yield Words(f"On the other {others} nothing stands out; --all shows them.", "faint")


def _trend(each: RailCell) -> list[Cell]:
    """The first figures stay in sight, since the change is reckoned from them."""
    figures = [figure(value) for value in each["trend"] if value is not None]
    if len(figures) > _NIGHTS_SHOWN:
        figures[3 : 4 - _NIGHTS_SHOWN] = ["..."]
    change = None if each["change"] is None else f"{round(each['change'] * 100):+d}%"
    if each.get("low") and not each["falling"]:
        return [" ".join(figures), Words("low", "bad")]
    return [" ".join(figures), Words(change or "-", "warn" if each["falling"] else "")]


def _trends(document: RailsView, everything: bool) -> Iterator[Block]:
    cells, nights = document["cells"], document["nights"]
    if not cells:
        return
    yield Heading(f"Each rail's median over the nights, {nights[0]} to {nights[-1]}")
    rows = [[rail["rail"], *_trend(rail)] for rail in document["rails"]]
    yield Table(("RAIL", "*GBIT/S, OLDEST FIRST", ">CHANGE"), rows)
    each = everything or len({cell["node"] for cell in cells}) == 1
    if shown := [cell for cell in cells if each or cell["falling"] or cell["low"]]:
        yield Heading("Each rail of each node" if each else "Rails that are falling or low")
        rows = []
        for cell in shown:
            notes = [f"Far end: {far_end(cell)}"] if cell["cable"] else []
            rows.append([cell["node"], cell["rail"], *_trend(cell), *notes])
        yield Table(("NODE", "RAIL", "*GBIT/S, OLDEST FIRST", ">CHANGE"), rows)


def blocks(document: RailsView, everything: bool) -> Iterator[Block]:
    yield summary(document)
    yield from slow_fabric(document, everything)
    shown = [cell for cell in document["cells"] if cell["in_last_sweep"] or everything]
    yield from _matrix(shown, everything)
    yield from _trends(document, everything)


def sheet(document: RailsView) -> Sheet:
    columns = ("node", "rail", "value", "expected", "verdict", "time", "in_last_sweep", "low", "falling")
    rows = ({**cell, **dict(zip(document["nights"], cell["trend"]))} for cell in document["cells"])
    return Sheet((*columns, "change", *document["nights"]), rows)
