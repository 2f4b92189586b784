"""gate-report"""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain

from gate.cli.options import guarded, print_json, warn
from gate.config.flags import new_parser, setup_from
from gate.config.values import parse_nodes
from gate.model.errors import GateError
from gate.report import bundle, spreadsheet, terminal
from gate.report.builder import Report, ReportBuilder
from gate.report.layouts.history import TABLES
from gate.report.layouts.parts import unseen

_FAULT_FILTERS = ("check", "older_than", "newer_than")
# What each option leaves no room for.
_CLASHES = {
    "bundle": ("html", "json", "csv", "rails", "job", "nccl_log", "partition", "exit_code", *_FAULT_FILTERS),
    "html": ("json", "csv", "rails", "exit_code", "until"),
    "rails": ("job", "nccl_log", *_FAULT_FILTERS),
    "since": ("bundle", "rails", "older_than", "newer_than"),
    "refresh": ("no_refresh",),
    "json": ("csv",),
}
_NEEDS = {
    "against": ("--against", "job"),
    "restart": ("--restart", "job"),
    "until": ("--until", "since"),
    "peer": ("--peer", "bundle"),
    "with_tools": ("--with", "bundle"),
}


def build_parser() -> argparse.ArgumentParser:
    purpose = "Shows which nodes are drained, why a job was slow, and what to repair."
    parser = new_parser("gate-report", purpose)
    parser.add_argument("nodes", metavar="NODESET", nargs="?", help="show these nodes in full")
    add = parser.add_argument_group("other views").add_argument
    add("--job", metavar="ID", help="this job's rails, and the likely causes if it was slow")
    add("--against", metavar="ID", help="set this good run beside the job")
    add("--restart", metavar="N", type=int, help="the job's run after N restarts (default: its last)")
    logs = "follow each rank of NCCL_DEBUG=INFO logs"
    add("--nccl-log", metavar="FILE", nargs="+", action="extend", help=logs)
    add("--rails", action="store_true", help="the last sweep's nodes by rails, and their trends")
    add("--since", metavar="TIME", help="the drains since then, as in 30d or 2026-02-01, and what they cost")
    add("--until", metavar="TIME", help="the end of that period (default: now)")
    add("--html", metavar="FILE", help="write all the views as one page")
    add = parser.add_argument_group("filters").add_argument
    add_list = partial(add, type=bundle.comma_list, action="extend")
    add_list("--partition", metavar="NAMES", help="only nodes of these partitions")
    add_list("--check", metavar="IDS", help="only these checks, or areas such as pcie")
    add("--older-than", metavar="TIME", help="only drains and faults at least this old, as in 2d")
    add("--newer-than", metavar="TIME", help="only drains and faults younger than this, as in 90m")
    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print JSON")
    add("--csv", action="store_true", help="print CSV")
    add("--table", choices=TABLES, help="with --since and --csv: which table (default: drains)")
    add("--all", action="store_true", help="shorten no list, and show every PCIe path")
    add("--exit-code", action="store_true", help="exit 1 if the view shows trouble")
    add = parser.add_argument_group("the fleet's database").add_argument
    add("--refresh", action="store_true", help="first fetch from all the view's nodes, however long it takes")
    add("--no-refresh", action="store_true", help="fetch nothing, and write nothing")
    bundle.add_arguments(parser)
    return parser


def _refuse_clashes(arguments: argparse.Namespace) -> None:
    given = {name for name, value in vars(arguments).items() if value is not None and value is not False}
    clashes = dict(_CLASHES)
    if "html" not in given:
        clashes.update(dict.fromkeys(("job", "nccl_log"), ("partition", "since", *_FAULT_FILTERS)))
    for name, others in clashes.items():
        for other in (other for other in others if {name, other} <= given):
            raise GateError(f"--{name} does not go with --{other}".replace("_", "-"))
    for name, (flag, needed) in _NEEDS.items():
        if name in given and needed not in given:
            raise GateError(f"{flag} needs --{needed}")
    if "table" in given and not {"since", "csv"} <= given:
        raise GateError("--table needs --since and --csv")
    for id in (getattr(arguments, name) for name in ("job", "against") if name in given):
        if not re.fullmatch(r"[1-9][0-9]{0,9}([_+][0-9]{1,9})?", id):
            raise GateError(f"{id!r} is not a job id such as 4211 or 4211_7")


def _print(report: Report, arguments: argparse.Namespace) -> None:
    if arguments.json:
        print_json(report.document)
    elif arguments.csv:
        spreadsheet.write(report.sheet)
        for text in report.document["unseen"]:
            warn(f"gate-report: could not see {text}")
    else:
        terminal.show(chain(report.blocks, unseen(report.document)))


def _run(arguments: argparse.Namespace) -> int:
    _refuse_clashes(arguments)
    setup = setup_from(arguments)
    if arguments.bundle is not None:
        nodes = list(parse_nodes(arguments.nodes)) if arguments.nodes else []
        if len(nodes) != 1:
            raise GateError("--bundle is for one node, as in gate-report NODE --bundle FILE")
        return bundle.run(arguments, setup, nodes[0])
    with ExitStack() as stack:
        builder = ReportBuilder(arguments, setup, stack)
        if arguments.html is not None:
            page = builder.page()
            with open(arguments.html, "w", encoding="utf-8") as file:
                file.write(page)
            return 0
        report = builder.answer(lazily=True)
        _print(report, arguments)
    return int(report.trouble and arguments.exit_code)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    return guarded("gate-report", lambda: _run(arguments))
