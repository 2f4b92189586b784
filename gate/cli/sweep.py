"""The gate-sweep command."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module

from gate.admin.dry_run import dry_run
from gate.admin.rescue import despite_damage
from gate.cli import blame
from gate.cli.options import COULD_NOT_RUN, guarded, print_json, show, warn
from gate.cli.workflow import alarm, status_line, stopped_as_by_ctrl_c
from gate.config.flags import add_places, new_parser, setup_from
from gate.config.values import parse_duration, parse_nodes
from gate.model.nodeset import fold
from gate.model.path import path_lines
from gate.model.reason import decode
from gate.model.sweep import NodeJson, PlanJson, SweepJson
from gate.remedy.due import sweep_is_due
from gate.store.fleet.outcomes import Conclusion
from gate.sweep.plan import DRAINED, NODES, PATROL, SweepRequest
from gate.sweep.run import Progress, release, run_sweep

# Each is a module here, with add_arguments(parser) and run(arguments), which returns the exit status.
WORKFLOWS: dict[str, str] = {
    "accept": "test new or repaired nodes in full, and leave each as it was",
    "scale": "find the first size at which all-reduce falls off, and what the loss follows",
}
_NOT_DUE: SweepJson = {
    "sweep": None,
    "kind": DRAINED,
    "seconds": 0,
    "nodes": [],
    "groups": [],
    "slow_rails": [],
    "notices": [],
    "paths": [],
    "unreachable": [],
    "cleared": [],
    "notes": ["no sweep is due"],
    "problems": [],
    "set_aside": None,
}


def build_parser() -> argparse.ArgumentParser:
    parser = new_parser(
        "gate-sweep",
        "Tests drained nodes and resumes those that prove healthy, then suspects, then idle nodes.",
    )
    parser.add_argument("--drained", action="store_true", help="skip the patrol of idle nodes")
    parser.add_argument("--nodes", metavar="NODESET", help="test these nodes now, whoever has drained them")
    parser.add_argument(
        "--after-reset",
        action="store_true",
        help="with --nodes: you have reset their GPUs since the last Xid",
    )
    parser.add_argument(
        "--check-database",
        action="store_true",
        help="first read the whole database, and set it aside if it is damaged",
    )
    parser.add_argument(
        "--every",
        metavar="TIME",
        help="with --drained: do nothing if the last such sweep began less than TIME ago, and no remedy needs one",
    )
    parser.add_argument("--dry-run", action="store_true", help="print the plan, and change nothing")
    parser.add_argument("--json", action="store_true", help="print JSON")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary, operand, meaning in (
        ("release", "let go of nodes that are held for a person", "NODESET", "a node, or a node set"),
        (
            "blame",
            "name the slow nodes in a table of pairwise figures",
            "FILE.csv",
            "columns a, b, value and rail",
        ),
    ):
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.add_argument("operand", metavar=operand, help=meaning)
    for name, summary in WORKFLOWS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        import_module(f"gate.cli.{name}").add_arguments(command)
    for command in commands.choices.values():
        command.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print JSON")
        add_places(command)
    return parser


class _Terminal(Progress):
    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self._counts: Counter[str] = Counter()

    def doing(self, what: str) -> None:
        self._tell(what + (f" (so far: {_tally(self._counts)})" if self._counts else ""))

    def concluded(self, conclusion: Conclusion) -> None:
        self._counts[conclusion.result] += 1


def _tally(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {result}" for result, count in sorted(counts.items()))


def _folded(rows: list[NodeJson], label: str | None = None) -> Iterator[str]:
    alike: dict[tuple[str, str | None], list[str]] = {}
    for row in rows:
        alike.setdefault((label or row["result"], row["why"]), []).append(row["node"])
    for (result, why), nodes in alike.items():
        yield f"{result:<9} {fold(nodes)}" + (f": {why}" if why else "")


def result_lines(document: SweepJson) -> Iterator[str]:
    if document["cleared"]:
        yield f"cleared   what a killed sweep had left: {', '.join(document['cleared'])}"
    yield from _folded(document["unreachable"], "not read")
    yield from _folded(document["nodes"])
    for group in document["groups"]:
        yield f"fabric    {fold(group['nodes'])} on rail {group['rail']}: {group['why']}"
    for rail in document["slow_rails"]:
        yield f"fabric    rail {rail['rail']} of profile {rail['profile']} is slow everywhere: {rail['why']}"
    for each in document.get("notices", ()):
        yield f"{each['kind']:<9} {each['step']} on {fold(each['nodes'])}: {each['why']}. {each['action']}"
    for slow in document.get("paths", ()):
        yield f"path      of the slow {slow['kind']} {fold(slow['nodes'])} on rail {slow['rail']}:"
        yield from (f"{'':<10}{line}" for line in path_lines(slow["path"]))
    yield from document["notes"]
    tally = _tally(Counter(row["result"] for row in document["nodes"]))
    yield f"{tally or 'nothing to test'} ({document['seconds']:g} s)"


def plan_lines(document: PlanJson) -> Iterator[str]:
    if document["leftovers"]:
        yield f"clear     what a killed sweep has left: {', '.join(document['leftovers'])}"
    for part in document["profiles"]:
        for row in part["drained"]:
            why = reason.finding().line() if (reason := decode(row["reason"])) else row["reason"]
            yield f"{'verify' if row['owner'] == 'gate' else 'test':<9} {row['node']}: {why}"
        if part["first"]:
            yield f"{'test' if document['kind'] == NODES else 'suspect':<9} {fold(part['first'])}"
        if part["patrol"]:
            limits = f"{part['at_once']} nodes at a time, for up to {part['budget'] / 60:g} minutes"
            yield f"patrol    {fold(part['patrol'])}: least recently tested first, {limits}"
        if part["pairs"]:
            yield "pairs     " + ", ".join(
                f"{a} with {b or 'a partner from the queue'}" for a, b in part["pairs"]
            )
    yield from _folded(document["nodes"])
    for remedy in document.get("remedies", ()):
        yield from (
            f"tried     {remedy['node']} at {each['time']}: {each['text']}" for each in remedy["tried"]
        )
        if remedy["next"]:
            yield f"remedy    {remedy['node']}: {remedy['next']}"
    yield "dry run: nothing was changed"


def _run(arguments: argparse.Namespace) -> int:
    if arguments.command in WORKFLOWS:
        return int(import_module(f"gate.cli.{arguments.command}").run(arguments))
    if arguments.command == "blame":
        return blame.run(arguments.operand, arguments.json)
    setup = setup_from(arguments)
    if arguments.command == "release":
        nodes = list(parse_nodes(arguments.operand))
        release(setup, nodes)
        if arguments.json:
            print_json({"released": nodes})
        else:
            print(f"released {fold(nodes)}: the next sweep resumes what it can prove")
        return 0
    named = [] if arguments.nodes is None else list(parse_nodes(arguments.nodes))
    request = SweepRequest(
        NODES if named else DRAINED if arguments.drained else PATROL, named, arguments.after_reset
    )
    if arguments.dry_run:
        planned = dry_run(setup, request)
        show(planned, plan_lines(planned), arguments.json)
        return 0
    if arguments.every is not None and not sweep_is_due(setup, request.kind, parse_duration(arguments.every)):
        if arguments.json:
            print_json(_NOT_DUE)
        return 0
    with stopped_as_by_ctrl_c(), status_line() as tell:
        progress = _Terminal(tell)
        document = despite_damage(
            setup, request, lambda each: run_sweep(setup, each, progress), alarm, arguments.check_database
        )
    show(document, result_lines(document), arguments.json)
    for problem in document["problems"]:
        warn(f"gate-sweep: {problem}")
    return COULD_NOT_RUN if document["problems"] else 0


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    arguments = parser.parse_args(argv)
    if arguments.after_reset and not arguments.nodes:
        parser.error("--after-reset needs --nodes")
    if arguments.command and (arguments.drained or arguments.nodes or arguments.dry_run):
        parser.error(f"{arguments.command} takes none of --drained, --nodes and --dry-run")
    if arguments.every is not None and (arguments.nodes or arguments.dry_run or not arguments.drained):
        parser.error("--every needs --drained, and goes with neither --nodes nor --dry-run")
    if arguments.check_database and (arguments.command or arguments.dry_run):
        parser.error(f"--check-database does not go with {arguments.command or '--dry-run'}")
    return guarded("gate-sweep", lambda: _run(arguments))
