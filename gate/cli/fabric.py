"""gate fabric"""

from __future__ import annotations

import argparse

from gate.cli.options import print_json
from gate.config.setup import Setup
from gate.fabric.ibnetdiscover import parse_dump
from gate.fabric.judge import judge
from gate.fabric.plan_file import parse_plan
from gate.fabric.summary import as_json, as_lines
from gate.fabric.textfile import parse_file
from gate.model.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="the output of ibnetdiscover; - for standard input")
    parser.add_argument(
        "--plan",
        metavar="FILE",
        action="append",
        default=[],
        help="a cabling plan in UFM's CSV; may be repeated",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace, setup: Setup) -> int:
    plan = [cable for path in arguments.plan for cable in parse_file(path, parse_plan)]
    judgement = judge(parse_file(arguments.file, parse_dump), plan=plan)
    if arguments.json:
        print_json(as_json(judgement))
    else:
        print("\n".join(map(printable, as_lines(judgement))))
    return 1 if judgement.findings else 0
