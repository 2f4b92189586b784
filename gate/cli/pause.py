"""gate pause"""

from __future__ import annotations

import argparse
import time

from gate.config.setup import Setup
from gate.model.text import iso_time


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("nodes", metavar="NODESET", help="the nodes, as in gpu[001-032]")
    length = parser.add_mutually_exclusive_group(required=True)
    length.add_argument("--for", dest="length", metavar="TIME", help="how long, as in 30m, 2h or 1d")
    length.add_argument(
        "--cancel",
        action="store_true",
        help="end their pause; a node with a fault can take cap_retry to notice",
    )


def run(arguments: argparse.Namespace, setup: Setup) -> int:
    from gate.admin.pause import set_pause
    from gate.config.values import parse_duration, parse_nodes
    from gate.scheduler.slurm import connect

    nodes = parse_nodes(arguments.nodes)
    until = None if arguments.cancel else time.time() + parse_duration(arguments.length)
    set_pause(connect(setup.load().defaults), nodes, until)
    print(f"{nodes}: observe mode until {iso_time(until)}" if until else f"{nodes}: not paused")
    return 0
