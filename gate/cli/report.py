"""gate-report"""

from __future__ import annotations

import argparse
import io
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack

from gate.cli.options import guarded, new_parser, print_json, setup_from, warn
from gate.config.values import parse_duration, parse_nodes
from gate.model.errors import GateError
from gate.report import spreadsheet, terminal
from gate.report.layouts import job as job_layout
from gate.report.layouts import nodes as nodes_layout
from gate.report.layouts import overview as overview_layout
from gate.report.layouts import rails as rails_layout
from gate.report.layouts.parts import unseen
from gate.report.page import Block, Document, Sheet
from gate.report.refresh import ask_far_ends, gated_nodes, note_gaps, one_wave, refresh
from gate.report.selection import Selection, in_partitions, known_checks, known_nodes
from gate.report.sources import Sources
from gate.report.views.job import find_job, job_view, recorded_nodes
from gate.report.views.nodes import nodes_view
from gate.report.views.overview import needs_attention, overview
from gate.report.views.rails import rails_view
from gate.scheduler.jobs import unfold

_FAULT_FILTERS = ("check", "older_than", "newer_than")
# What each option leaves no room for.
_CLASHES = {
    "html": ("json", "csv", "rails", "exit_code"),
    "rails": ("job", "nccl_log", *_FAULT_FILTERS),
    "refresh": ("no_refresh",),
    "json": ("csv",),
}


def _words(text: str) -> list[str]:
    return text.split(",")


def build_parser() -> argparse.ArgumentParser:
    parser = new_parser(
        "gate-report", "Shows which nodes are drained, why a job was slow, and what to repair."
    )
    parser.add_argument("nodes", metavar="NODESET", nargs="?", help="show these nodes in full")
    add = parser.add_argument_group("other views").add_argument
    add("--job", metavar="ID", help="the rails of this job's nodes, and a conclusion")
    add("--restart", metavar="N", type=int, help="the job's run after N restarts (default: its last)")
    add(
        "--nccl-log",
        metavar="FILE",
        nargs="+",
        action="extend",
        help="follow each rank of NCCL_DEBUG=INFO logs",
    )
    add("--rails", action="store_true", help="the last sweep's nodes by rails, and their trends")
    add("--html", metavar="FILE", help="write all the views as one page")
    add = parser.add_argument_group("filters").add_argument
    add("--partition", metavar="NAMES", type=_words, action="extend", help="only nodes of these partitions")
    add(
        "--check",
        metavar="IDS",
        type=_words,
        action="extend",
        help="only these checks, or areas such as pcie",
    )
    add("--older-than", metavar="TIME", help="only drains and faults at least this old, as in 2d")
    add("--newer-than", metavar="TIME", help="only drains and faults younger than this, as in 90m")
    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print JSON")
    add("--csv", action="store_true", help="print CSV")
    add("--all", action="store_true", help="shorten no list, and show every PCIe path")
    add("--exit-code", action="store_true", help="exit 1 if the view shows trouble")
    add = parser.add_argument_group("the fleet's database").add_argument
    add("--refresh", action="store_true", help="first fetch from all the view's nodes, however long it takes")
    add("--no-refresh", action="store_true", help="fetch nothing, and write nothing")
    return parser


def _refuse_clashes(arguments: argparse.Namespace) -> None:
    given = {name for name, value in vars(arguments).items() if value is not None and value is not False}
    clashes = dict(_CLASHES)
    if "html" not in given:
        clashes.update(dict.fromkeys(("job", "nccl_log"), ("partition", *_FAULT_FILTERS)))
    for name, others in clashes.items():
        for other in (other for other in others if {name, other} <= given):
            raise GateError(f"--{name} does not go with --{other}".replace("_", "-"))
    if "restart" in given and "job" not in given:
        raise GateError("--restart needs --job")
    if "job" in given and not re.fullmatch(r"[1-9][0-9]{0,9}([_+][0-9]{1,9})?", arguments.job):
        raise GateError(f"{arguments.job!r} is not a job id such as 4211 or 4211_7")


class _Report:
    def __init__(self, arguments: argparse.Namespace, stack: ExitStack) -> None:
        self.arguments, self.stack = arguments, stack
        self.sources = Sources(setup_from(arguments), needs_config="config" in arguments)
        self.named = None if arguments.nodes is None else list(parse_nodes(arguments.nodes))

    def select(self, needs_slurm: bool) -> Selection:
        arguments, sources, nodes = self.arguments, self.sources, self.named
        checks = known_checks(arguments.check) if arguments.check else None
        ages = [
            age if age is None else parse_duration(age)
            for age in (arguments.older_than, arguments.newer_than)
        ]
        sources.ask_slurm(needs_slurm or bool(arguments.partition))
        sources.open_database(self.stack)
        if nodes:
            known_nodes(sources, nodes)
        if arguments.partition:
            nodes = in_partitions(sources, arguments.partition, nodes)
        return Selection(None if nodes is None else dict.fromkeys(nodes), checks, *ages)

    def refresh(self, nodes: list[str], at_a_glance: bool) -> bool:
        """Whether the caller may, and wants to."""
        arguments, sources, refreshed = self.arguments, self.sources, False
        if not arguments.no_refresh:
            refreshed = refresh(sources, nodes, hurry=at_a_glance and not arguments.refresh)
            if arguments.refresh and not refreshed:
                raise GateError(f"--refresh takes the config, and write access to {sources.database_path}")
            sources.open_database(self.stack)
        note_gaps(sources, nodes)
        return refreshed

    def refresh_fleet(self, selection: Selection) -> None:
        self.refresh([node for node in gated_nodes(self.sources) if selection.has_node(node)], True)

    def job(self) -> Document:
        arguments, sources = self.arguments, self.sources
        document: Document = {"job": None, "cells": [], "conclusions": []}
        if arguments.nccl_log:
            from gate.report.views import nccl

            log = nccl.read_logs(arguments.nccl_log)
        sources.open_database(self.stack)
        if arguments.job:
            state = find_job(sources, arguments.job)
            id = state.id if state else arguments.job
            known = [*unfold(state.nodes if state else ""), *recorded_nodes(sources, id)]
            nodes = list(dict.fromkeys([*known, *(self.named or ())]))
            # Without accounting, only the journals know where an old job ran.
            self.refresh(nodes if nodes or state else one_wave(sources, gated_nodes(sources)), False)
            if not (state or recorded_nodes(sources, id) or arguments.nccl_log):
                why = "".join(f"\ncould not see {text}" for text in sources.all_unseen())
                hint = f"name its nodes, as in gate-report NODESET --job {id}"
                raise GateError(f"neither Slurm nor the fetched journals know job {id}; {hint}{why}")
            document = job_view(sources, id, state, arguments.restart)
        followed = nccl.follow(sources, log, document["cells"]) if arguments.nccl_log else None
        return {**document, **sources.document("job", nccl=followed)}

    def emit(self, document: Document, blocks: Iterable[Block], sheet: Sheet, trouble: bool) -> int:
        if self.arguments.json:
            print_json(document)
        elif self.arguments.csv:
            spreadsheet.write(sheet)
            for text in document["unseen"]:
                warn(f"gate-report: could not see {text}")
        else:
            terminal.show([*blocks, *unseen(document)])
        return int(trouble and self.arguments.exit_code)

    def write_page(self) -> int:
        from gate.report.html import page

        arguments, selection = self.arguments, self.select(needs_slurm=True)
        self.refresh_fleet(selection)
        job = self.job() if arguments.job or arguments.nccl_log else None
        text = page(self.sources, selection, job, arguments.all)
        with open(arguments.html, "w", encoding="utf-8") as file:
            file.write(text)
        return 0

    def run(self) -> int:
        arguments, sources, everything = self.arguments, self.sources, self.arguments.all
        if arguments.html is not None:
            return self.write_page()
        if arguments.job or arguments.nccl_log:
            view = self.job()
            trouble = any(each["kind"] not in ("nothing", "unknown") for each in view["conclusions"])
            trouble = trouble or bool(view["nccl"] and view["nccl"]["problems"])
            return self.emit(view, job_layout.blocks(view, everything), job_layout.sheet(view), trouble)
        selection = self.select(needs_slurm=not (arguments.rails or self.named))
        if arguments.rails:
            view = rails_view(sources, selection)
            trouble = any(
                cell["falling"] or (cell["low"] and cell["in_last_sweep"]) for cell in view["cells"]
            )
            return self.emit(view, rails_layout.blocks(view, everything), rails_layout.sheet(view), trouble)
        if self.named:
            refreshed = self.refresh(list(selection.nodes or ()), False)
            view = nodes_view(sources, selection, everything)
            if refreshed:
                ask_far_ends(sources, view["nodes"])
                view["unseen"] = sources.all_unseen()
            blocks, sheet = nodes_layout.blocks(view, everything), nodes_layout.sheet(view)
        else:
            self.refresh_fleet(selection)
            view = overview(sources, selection)
            blocks, sheet = overview_layout.blocks(view), overview_layout.sheet(view)
        return self.emit(view, blocks, sheet, needs_attention(view))


def _run(arguments: argparse.Namespace) -> int:
    _refuse_clashes(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a reason may hold what the locale cannot
    with ExitStack() as stack:
        return _Report(arguments, stack).run()


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    return guarded("gate-report", lambda: _run(arguments))
