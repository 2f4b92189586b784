"""gate-sweep accept NODESET"""

from __future__ import annotations

import argparse
import os
import re

from gate.cli.options import print_json
from gate.cli.workflow import add_node_set, exit_status, workplace
from gate.config.flags import setup_from
from gate.config.values import parse_duration, parse_nodes
from gate.model.acceptance import AcceptJson
from gate.model.errors import GateError
from gate.model.nodeset import fold
from gate.report import terminal
from gate.report.layouts import accept as layout
from gate.report.page import Words, span
from gate.report.views.accept import LAST, beside, has_trouble, stored_run
from gate.store.fleet import open_database
from gate.sweep.accept import KIND, Acceptance
from gate.testbed.workflow import carry_out

_LONGEST_LOAD = "30d"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_node_set(parser)
    add = parser.add_argument
    add("--for", dest="load", metavar="TIME", help="then keep the nodes under load for so long, as in 4h")
    add("--against", metavar="RUN", help="set the result beside an earlier run: its number, or last")
    add("--html", metavar="FILE", help="write every figure and version as one page, for the vendor")
    add("--show", metavar="RUN", help="test nothing, and show a stored run: its number, or last")


def _refuse_mistakes(arguments: argparse.Namespace) -> None:
    """Before hours are spent."""
    for flag in ("against", "show"):
        if (run := getattr(arguments, flag)) is not None and not re.fullmatch(f"{LAST}|[0-9]{{1,18}}", run):
            raise GateError(f"--{flag}: {run!r} is neither a run's number nor {LAST}")
    if arguments.show and (arguments.load or arguments.reservation):
        raise GateError("--show tests nothing, so it goes with neither --for nor --reservation")
    if arguments.load is not None and parse_duration(arguments.load) > parse_duration(_LONGEST_LOAD):
        raise GateError(f"--for: {arguments.load} is more than the limit of {_LONGEST_LOAD}")
    if (path := arguments.html) is not None:
        place = path if os.path.exists(path) else os.path.dirname(path) or "."
        if not path or os.path.isdir(path) or not os.access(place, os.W_OK):
            raise GateError(f"{path}: no file can be written there")


def _stored(arguments: argparse.Namespace, which: str, before: int | None = None) -> AcceptJson:
    setup = setup_from(arguments)
    if not os.path.exists(path := setup.load().database(setup.state_dir)):
        raise GateError(f"no acceptance is on record: this host has no {path}")
    with open_database(path) as database:
        return stored_run(database, which, set(parse_nodes(arguments.nodeset)), before)


def _print(run: AcceptJson, arguments: argparse.Namespace) -> None:
    if arguments.json:
        print_json(run)
    else:
        again = (
            f"gate-sweep accept {fold(row['node'] for row in run['nodes'])} --show {run['sweep']} --html FILE"
        )
        hint = f"Every figure is in {arguments.html}." if arguments.html else f"For every figure: {again}"
        measured = arguments.html or any(row["figures"] for row in run["nodes"])
        terminal.show([*layout.blocks(run), *([Words(hint, "faint")] if measured else [])])


def _show(run: AcceptJson, earlier: AcceptJson | None, arguments: argparse.Namespace) -> int:
    run = beside(run, earlier) if earlier else run
    try:
        if arguments.html:
            from gate.report.html import acceptance_page

            with open(arguments.html, "w", encoding="utf-8") as file:
                file.write(acceptance_page(run))
    finally:
        _print(run, arguments)
    return int(has_trouble(run))


def run(arguments: argparse.Namespace) -> int:
    _refuse_mistakes(arguments)
    stored = _stored(arguments, arguments.show) if arguments.show else None
    earlier = (
        _stored(arguments, arguments.against, stored["sweep"] if stored else None)
        if arguments.against
        else None
    )
    if stored:
        return _show(stored, earlier, arguments)
    load = parse_duration(arguments.load) if arguments.load else 0
    with workplace(arguments, KIND) as (setup, config, testbed, nodes):
        tell = testbed.tell

        def progress(doing: str, left: float) -> None:
            tell(f"about {span(left)} left: {doing}" if left >= 1 else doing)

        document = carry_out(
            testbed,
            lambda: Acceptance(setup, config, testbed, nodes, arguments.reservation, load).run(progress),
        )
    return exit_status(testbed, _show(document, earlier, arguments))
