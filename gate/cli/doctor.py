"""gate doctor"""

from __future__ import annotations

import argparse

from gate.cli.options import COULD_NOT_RUN, print_json
from gate.config.setup import Setup
from gate.model.text import printable

_LEFT_TO_NODES = ("hooks.wired", "sweep.tools")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--nodes", metavar="NODESET", help="also examine these nodes, over ssh")


def run(arguments: argparse.Namespace, setup: Setup) -> int:
    from gate.admin.doctor import examine
    from gate.admin.doctor.host import PROBLEM, SEVERITIES, UNKNOWN, WARN
    from gate.admin.doctor.remote import OnNodes, examine_nodes
    from gate.config.values import parse_nodes
    from gate.model.nodeset import fold

    nodes = [] if arguments.nodes is None else list(parse_nodes(arguments.nodes))
    host, here = examine(setup)
    if nodes and not host.is_compute_node:
        here = [each for each in here if each.severity != UNKNOWN or each.check not in _LEFT_TO_NODES]
    there = examine_nodes(host, nodes) if nodes else OnNodes({}, [])
    advice = sorted(dict.fromkeys([*here, *there.advice]), key=lambda each: SEVERITIES.index(each.severity))
    places = {
        each: fold([*own, *([setup.node] if each in here else [])]) for each, own in there.advice.items()
    }
    severities = [each.severity for each in advice]
    problems, warnings, unknown = map(severities.count, (PROBLEM, WARN, UNKNOWN))
    release = host.slurm_config.text("SLURM_VERSION") if host.slurm_config else None
    mode = "enforce" if host.enforcing else "observe"
    if arguments.json:
        about = {"node": setup.node, "compute_node": host.is_compute_node, "slurm": release, "mode": mode}
        verdict = "fail" if problems else "warn" if advice else "pass"
        findings = [{**each._asdict(), "nodes": places.get(each, setup.node)} for each in advice]
        print_json({**about, "verdict": verdict, "findings": findings, "nodes": fold(nodes) or None})
    else:
        for each in advice:
            place = f" on {places.get(each, setup.node)}" if nodes else ""
            print(printable(f"{each.severity.upper():<7} {each.check}{place}: {each.what}"))
            print(printable(f"        fix: {each.fix}"))
        tally = f"problems: {problems}, warnings: {warnings}, unchecked: {unknown}"
        about_slurm = f"Slurm {release}" if release else "no Slurm"
        print(
            printable(
                f"{fold([setup.node, *nodes]) if nodes else setup.node}: {tally} ({about_slurm}, {mode})"
            )
        )
    return 1 if problems else COULD_NOT_RUN if there.unreached else 0
