"""gate-sweep scale."""

from __future__ import annotations

import argparse

from gate.cli.options import COULD_NOT_RUN, show, warn
from gate.cli.workflow import add_node_set, exit_status, workplace
from gate.config.values import parse_duration
from gate.model.errors import GateError
from gate.model.scale import ScaleJson
from gate.sweep.scale import DEADLINE, run_scale, scale_lines
from gate.testbed.workflow import carry_out

_LONGEST_DEADLINE = 3600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_node_set(parser)
    parser.add_argument(
        "--deadline", metavar="TIME", help=f"when a run counts as hung (default: {DEADLINE:g}s)"
    )


def _status(document: ScaleJson) -> int:
    if document["stopped"] and not document["losses"]:
        return COULD_NOT_RUN
    return int(bool(document["losses"] or document["first_slow"]))


def run(arguments: argparse.Namespace) -> int:
    deadline = DEADLINE if arguments.deadline is None else parse_duration(arguments.deadline)
    if not 1 <= deadline <= _LONGEST_DEADLINE:
        raise GateError(f"--deadline must be from 1s to 1h, not {arguments.deadline}")
    with workplace(arguments, "scale") as (_, config, testbed, nodes):
        document = carry_out(
            testbed, lambda: run_scale(testbed, config, nodes, arguments.reservation, deadline)
        )
    show(document, scale_lines(document), arguments.json)
    if document["stopped"]:
        warn(f"gate-sweep: the search did not finish: {document['stopped']}")
    return exit_status(testbed, _status(document))
