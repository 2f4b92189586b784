"""gate fabric"""

from __future__ import annotations

import argparse

from gate.cli.options import show
from gate.config.setup import Setup
from gate.fabric.ibnetdiscover import parse_dump
from gate.fabric.judge import judge
from gate.fabric.plan_file import read_plans
from gate.fabric.summary import as_json, as_lines
from gate.fabric.textfile import parse_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        nargs="?",
        help="the output of ibnetdiscover; - for standard input (default: read the live fabric)",
    )
    parser.add_argument(
        "--plan",
        metavar="FILE",
        action="append",
        default=[],
        help="a cabling plan in UFM's CSV; may be repeated",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace, setup: Setup) -> int:
    plan = read_plans(arguments.plan)
    if arguments.file is None:
        from gate.admin.live_fabric import judge_live

        judgement = judge_live(setup, plan)
    else:
        judgement = judge(parse_file(arguments.file, parse_dump), plan=plan)
    show(as_json(judgement), as_lines(judgement), arguments.json)
    return 1 if judgement.findings else 0
