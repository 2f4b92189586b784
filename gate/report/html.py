"""All the views on one page that needs no other file and runs no script."""

from __future__ import annotations

import io
from collections.abc import Collection, Iterable, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from gate.config.values import parse_nodes
from gate.model.acceptance import AcceptJson
from gate.model.errors import GateError
from gate.model.nodeset import fold
from gate.model.text import name_order, printable
from gate.report import charts, terminal
from gate.report.documents import Fault
from gate.report.job_documents import JobView
from gate.report.layouts import accept, fabric, history, job, nodes, overview, rails
from gate.report.page import Block, Cell, Table, minute, span, words_of
from gate.report.selection import Selection
from gate.report.sources import Sources
from gate.report.views.fabric import leaves_by_rail
from gate.report.views.history import history_view
from gate.report.views.job import job_view
from gate.report.views.nodes import FullEntries, in_service
from gate.report.views.overview import overview as overview_view
from gate.report.views.rails import rails_view
from gate.store.fleet.records import job_has_news

_MOST_JOBS = 10
_HISTORY_SECONDS = 30 * 86400
_LARGE_SQUARES = 192  # the most nodes that have them
_MOST_IN_TABLES = 200  # nodes; a browser needs a second for the tables of every thousand
_TEXT_WIDTH = 140


def _as_text(value: object) -> object:
    plain = isinstance(value, str) and not isinstance(value, Markup) and not value.isprintable()
    return printable(str(value)) if plain else value


def _members(text: str, linked: Collection[str]) -> list[str]:
    """The nodes of a folded set that have a section."""
    try:
        return [node for node in parse_nodes(text) if node in linked] if "[" in text or "," in text else []
    except GateError:
        return []


def _folded(cells: Sequence[Cell], table: Table, at: int) -> str:
    """The node set that a cell stands for. One that is too long for it is the row's first note."""
    if table.columns[at].lstrip("*") != "NODES":
        return ""
    text, notes = words_of(cells[at]).text, cells[len(table.columns) :]
    count = text.partition(" ")[0]
    return words_of(notes[0]).text if notes and count.isdecimal() and text == f"{count} nodes" else text


def _preformatted(blocks: Iterable[Block]) -> Markup:
    """As a terminal shows them."""

    def paint(text: str, tone: str) -> str:
        return str(Markup('<span class="{}">{}</span>').format(tone, text) if tone and text else escape(text))

    return Markup("\n".join(terminal.lines(blocks, _TEXT_WIDTH, paint)))


def _render(name: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("gate.report", "."),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(words=words_of, hours=history.hours, kind=lambda block: type(block).__name__)
    environment.filters.update(members=_members, folded=_folded, preformatted=_preformatted)
    written = io.BytesIO()  # render would keep each small piece until the end
    written.writelines(piece.encode() for piece in environment.get_template(name).generate(values))
    return written.getvalue().decode()


def acceptance_page(run: AcceptJson) -> str:
    names = [row["node"] for row in run["nodes"]]
    return _render(
        "accept.html",
        time=minute(run["started"]),
        document=run,
        nodeset=fold(names),
        headline=accept.headline(run).text,
        sections=accept.sections(run, on_page=True),
        nodes=[(row, accept.one_node(run, row)) for row in run["nodes"]],
        linked=set(names),
        small_squares=False,
    )


def _jobs(sources: Sources, faults: list[Fault], asked: JobView | None) -> list[JobView]:
    """The one that was asked for, and the latest in whose windows a fault showed."""
    youngest = sorted(faults, key=lambda fault: fault["age"] or 0)
    found = [asked] if asked else []
    for id in dict.fromkeys(fault["job"] for fault in youngest):
        is_shown = asked and id == asked["job"]
        if id and not is_shown and len(found) < _MOST_JOBS and sources.ask(job_has_news, id):
            found.append(job_view(sources, id, None))
    sources.forget_map()
    return found


def _rails(sources: Sources, selection: Selection, drained: set[str]) -> dict[str, object]:
    """What the page draws. The view itself is several times as large, and is not kept."""
    measured = rails_view(sources, selection)
    small = len({cell["node"] for cell in measured["cells"]}) > _LARGE_SQUARES
    return {
        "sweep": rails.summary(measured).text,
        "nights": measured["nights"],
        "panels": list(charts.heat_map(measured["cells"], drained, join=small)),
        "small_squares": small,
        "rail_lines": charts.rail_lines(measured),
        "falling_lines": charts.falling_lines(measured),
    }


def page(
    sources: Sources,
    selection: Selection,
    asked_job: JobView | None,
    everything: bool,
    seconds: float | None = None,
) -> str:
    """seconds is the history's period. Only if it is given is Slurm's accounting asked."""
    now = overview_view(sources, selection)
    reading = now["fabric_reading"]
    leaves = leaves_by_rail(sources, selection, reading)
    faults = [*now["nodes"], *in_service(now)]
    troubled = sorted({fault["node"] for fault in faults}, key=name_order)
    entries = FullEntries(sources, now, troubled, everything)
    jobs = _jobs(sources, faults, asked_job)
    past = history_view(sources, selection, seconds or _HISTORY_SECONDS, with_jobs=bool(seconds))
    return _render(
        "page.html",
        time=minute(now["time"]),
        document=now,
        gpu_hours=history.hours(past["gpu_hours"]["gate"] + past["gpu_hours"]["other"]),
        period=span(past["seconds"]),
        weeks=history.week_bars(past, 320),
        history=history.page_columns(past, everything),
        overview=overview.blocks({**now, "fabric_reading": None}),
        reading=reading,
        fabric=fabric.verdict(reading, everything=True) if reading else (),
        leaves=charts.leaf_grid(leaves),
        **_rails(sources, selection, {entry["node"] for entry in now["nodes"]}),
        line_size=(charts.LINE_WIDTH, charts.LINE_HEIGHT),
        linked=set(troubled),
        as_text=len(troubled) > _MOST_IN_TABLES,
        nodes=((entry, nodes.headline(entry), nodes.one_node(entry, everything)) for entry in entries),
        jobs=[(each is asked_job, each, job.headline(each), job.one_job(each, everything)) for each in jobs],
        unseen=sources.all_unseen,
    )
