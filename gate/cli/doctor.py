"""gate doctor"""

from __future__ import annotations

import argparse

from gate.cli.options import print_json
from gate.config.setup import Setup
from gate.model.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace, setup: Setup) -> int:
    from gate.admin.doctor import examine
    from gate.admin.doctor.host import PROBLEM, UNKNOWN, WARN

    host, advice = examine(setup)
    severities = [each.severity for each in advice]
    problems, warnings, unknown = map(severities.count, (PROBLEM, WARN, UNKNOWN))
    release = host.slurm_config.text("SLURM_VERSION") if host.slurm_config else None
    mode = "enforce" if host.enforcing else "observe"
    if arguments.json:
        about = {"node": setup.node, "compute_node": host.is_compute_node, "slurm": release, "mode": mode}
        verdict = "fail" if problems else "warn" if advice else "pass"
        print_json({**about, "verdict": verdict, "findings": [each._asdict() for each in advice]})
    else:
        for each in advice:
            print(printable(f"{each.severity.upper():<7} {each.check}: {each.what}"))
            print(printable(f"        fix: {each.fix}"))
        tally = f"problems: {problems}, warnings: {warnings}, unchecked: {unknown}"
        print(printable(f"{setup.node}: {tally} ({f'Slurm {release}' if release else 'no Slurm'}, {mode})"))
    return int(problems > 0)
