"""gate-sweep scale."""

from __future__ import annotations

import argparse

from gate.cli.options import COULD_NOT_RUN, show, warn
from gate.cli.workflow import add_node_set, exit_status, workplace
from gate.config.values import parse_duration
from gate.model.errors import GateError
from gate.model.nodeset import fold
from gate.model.scale import ScaleJson
from gate.sweep.scale import DEADLINE, run_scale, scale_lines
from gate.testbed.workflow import carry_out

_LONGEST_DEADLINE = 3600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_node_set(parser)
    parser.add_argument(
        "--deadline", metavar="TIME", help=f"when a run counts as hung (default: {DEADLINE:g}s)"
    )


def _shortfall(document: ScaleJson) -> str | None:
    """Why the search does not speak for all that was asked for."""
    if document["stopped"]:
        return (
            f"the search {'did not finish' if document['rounds'] else 'has no result'}: {document['stopped']}"
        )
    left_out = [f"rail {rail}" for rail in document["untested_rails"]]
    if document["untested"]:
        left_out.insert(0, fold(row["node"] for row in document["untested"]))
    return f"the search could not test {', '.join(left_out)}" if left_out else None


def _status(document: ScaleJson) -> int:
    if document["losses"] or (document["first_slow"] and not document["stopped"]):
        return 1
    return COULD_NOT_RUN if _shortfall(document) else 0


def run(arguments: argparse.Namespace) -> int:
    deadline = DEADLINE if arguments.deadline is None else parse_duration(arguments.deadline)
    if not 1 <= deadline <= _LONGEST_DEADLINE:
        raise GateError(f"--deadline must be from 1s to 1h, not {arguments.deadline}")
    with workplace(arguments, "scale") as (_, config, testbed, nodes):
        document = carry_out(
            testbed, lambda: run_scale(testbed, config, nodes, arguments.reservation, deadline)
        )
    if (lines := list(scale_lines(document))) or arguments.json:
        show(document, lines, arguments.json)
    if shortfall := _shortfall(document):
        warn(f"gate-sweep: {shortfall}")
    return exit_status(testbed, _status(document))
