"""The view of rails: what the sweep last measured on each, and how that has gone over the nights."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from statistics import median
from typing import cast

from gate.model.text import iso_time, name_order
from gate.report.documents import RailCell, RailsView
from gate.report.selection import Selection
from gate.report.sources import Sources
from gate.report.views.notices import fabric
from gate.store.fleet import outcomes, sweeps

_LEAST_NIGHTS = 4
_NIGHTS_AN_END = 3
# The median step between two nights is about the spread of one night's figure.
_SPREADS = 4


@lru_cache(maxsize=2**14, typed=True)
def _shared(figure: float) -> float:
    """One object for equal figures: a large fleet has a million, and few that differ."""
    return figure


def _rounded(figure: float) -> float:
    return _shared(round(figure, 1))


def _change(figures: list[float]) -> float | None:
    """Between the first nights and the last. Medians, so that one unlucky night shows nothing."""
    count = min(len(figures) // 2, _NIGHTS_AN_END)
    if len(figures) < _LEAST_NIGHTS or not (early := max(median(figures[:count]), 0)):
        return None
    # One good night, as after a repair, ends a decline.
    return round(max(median(figures[-count:]), figures[-1]) / early - 1, 3)


def _cells(
    sources: Sources, node: str, dates: dict[int, str], nights: list[str], last: int
) -> Iterator[RailCell]:
    measured = sources.ask(outcomes.rails_since, node, min(dates)) or []
    for rail, group in groupby(measured, lambda row: row.rail):
        rows = list(group)
        figures = {dates.get(row.sweep): _rounded(row.value) for row in rows if row.value is not None}
        _, sweep, time, verdict, value, expected = rows[-1]
        yield {
            "node": node,
            "rail": sys.intern(rail),
            "value": value and _rounded(value),
            "expected": expected and _rounded(expected),
            "verdict": sys.intern(verdict),
            "time": sys.intern(iso_time(time)),
            "in_last_sweep": sweep >= last,
            "trend": [figures.get(night) for night in nights],
            "change": _change(list(figures.values())),
        }


def _spread(cells: list[RailCell]) -> float:
    pairs = ([figure for figure in cell["trend"] if figure][:2] for cell in cells)
    return float(median([abs(pair[1] / pair[0] - 1) for pair in pairs if len(pair) == 2] or [0]))


def _whole_rails(cells: list[RailCell], drop: float) -> Iterator[RailCell]:
    trends: dict[str, list[list[float | None]]] = {}
    for cell in cells:
        trends.setdefault(cell["rail"], []).append(cell["trend"])
    for rail in sorted(trends, key=name_order):
        nights = ([figure for figure in night if figure is not None] for night in zip(*trends[rail]))
        trend = [round(median(figures), 1) if figures else None for figures in nights]
        change = _change([figure for figure in trend if figure is not None])
        falling = change is not None and change <= -drop
        yield {"rail": rail, "nodes": len(trends[rail]), "trend": trend, "change": change, "falling": falling}


def rails_view(sources: Sources, selection: Selection) -> RailsView:
    # The timer's small sweeps of drained nodes add to the last patrol, and do not take its place.
    last, options = sources.ask(sweeps.last_measuring), sources.options
    if not last:
        empty = sources.document("rails", sweep=None, nights=[], cells=[], rails=[], fabric=[])
        return cast(RailsView, empty)
    since = min(sources.now - options["trend_days"] * 86400, last.started)
    recent = sources.ask(sweeps.measuring_since, since) or []
    dates = {each.id: iso_time(each.started)[:10] for each in recent}
    nights = sorted(set(dates.values()))
    nodes = sources.ask(outcomes.measured_nodes) or () if selection.nodes is None else selection.nodes
    cells = [
        cell
        for node in sorted(nodes, key=name_order)
        for cell in sorted(_cells(sources, node, dates, nights, last.id), key=lambda c: name_order(c["rail"]))
    ]
    drop = max(options["trend_drop"], _SPREADS * _spread(cells))
    for cell in cells:
        cell["falling"] = cell["change"] is not None and cell["change"] <= -drop
        under = cell["value"] is not None and cell["value"] < (cell["expected"] or 0)
        cell["low"] = under or cell["verdict"] in ("blamed", "suspect")
        cell["cable"] = sources.cable(cell["node"], cell["rail"]) if cell["falling"] or cell["low"] else None
    document = sources.document(
        "rails",
        sweep={"id": last.id, "kind": last.kind, **sources.dated(last.started, "started")},
        nights=nights,
        fabric=fabric(sources, selection),
        cells=cells,
        rails=list(_whole_rails(cells, options["trend_drop"])),
    )
    return cast(RailsView, document)
