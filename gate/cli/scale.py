"""gate-sweep scale."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from gate.cli.options import COULD_NOT_RUN, show, warn
from gate.cli.workflow import add_node_set, exit_status, workplace
from gate.config.values import parse_duration
from gate.model.errors import GateError
from gate.model.nodeset import fold
from gate.model.scale import LossJson, RunJson, ScaleJson
from gate.model.text import plural
from gate.sweep.scale import DEADLINE, run_scale
from gate.testbed.workflow import carry_out

_LONGEST_DEADLINE = 3600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_node_set(parser)
    parser.add_argument(
        "--deadline", metavar="TIME", help=f"when a run counts as hung (default: {DEADLINE:g}s)"
    )


def _figure(run: RunJson) -> str:
    return run["failure"] or f"{run['busbw']:.1f} GB/s"


def _loss_lines(loss: LossJson) -> Iterator[str]:
    run = loss["run"]
    yield f"{loss['follows']:<9} {loss['why']}"
    expected = f", where {loss['expected']:.1f} GB/s were expected" if loss["expected"] else ""
    rails = "all rails" if run["rail"] is None else f"rail {run['rail']}"
    yield f"  seen    {fold(run['nodes'])} on {rails}: {_figure(run)}{expected}"
    for probe in loss["probes"]:
        yield f"  probe   {' '.join(probe['variables'])}: {_figure(probe)}"
    if loss["probes"]:
        yield "          These are probes, and no fix: one that helps hides a fault of the cabling, routing or PCIe."
    yield f"  next    {loss['action']}"
    yield f"  repeat  {loss['srun']}"


def scale_lines(document: ScaleJson) -> Iterator[str]:
    if document["sizes"]:
        yield "nodes  groups  busbw GB/s  slowest"
    for size in document["sizes"]:
        slow = f"  {size['slow_groups']} slow" if size["slow_groups"] else ""
        yield f"{size['nodes']:>5}{size['groups']:>8}{size['busbw']:>12.1f}{size['slowest']:>9.1f}{slow}"
    for loss in document["losses"]:
        yield from _loss_lines(loss)
    for why in dict.fromkeys(row["why"] for row in document["untested"]):
        yield f"untested  {fold(row['node'] for row in document['untested'] if row['why'] == why)}: {why}"
    for rail in document["untested_rails"]:
        yield f"untested  rail {rail}: it is down or absent on most of the nodes; gate fabric checks its switches"
    yield from document["notes"]
    if document["sizes"]:
        first, last = document["first_slow"], document["sizes"][-1]["nodes"]
        verdict = f"falls off first at {first} nodes" if first else f"holds up to {last} nodes"
        rails, rounds = document["rails"], document["rounds"]
        scope = f"{fold(document['tested'])} on {plural('rail', len(rails))} {', '.join(rails)}"
        scope += f"; {rounds} {plural('round', rounds)}"
        verdict += ", as far as the search got" if document["stopped"] else ""
        yield f"All-reduce {verdict} ({scope}). Nothing was drained."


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
