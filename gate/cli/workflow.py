"""What gate-sweep's commands on a node set share: their arguments, signals, progress and set-up."""

from __future__ import annotations

import argparse
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from gate.admin.rescue import sound_database
from gate.cli.options import COULD_NOT_RUN, warn
from gate.config.cluster import Config
from gate.config.flags import setup_from
from gate.config.setup import Setup
from gate.config.values import parse_nodes
from gate.model.text import printable
from gate.store import syslog
from gate.testbed.protocol import Testbed
from gate.testbed.workflow import open_testbed

INTERRUPTED = 130


class Workplace(NamedTuple):
    setup: Setup
    config: Config
    testbed: Testbed
    nodes: list[str]


def add_node_set(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "nodeset", metavar="NODESET", help="idle or drained nodes, which are left as they are"
    )
    parser.add_argument("--reservation", metavar="NAME", help="also take nodes that are in this reservation")


def alarm(text: str) -> None:
    warn(f"gate-sweep: {text}")
    syslog.log(syslog.ERROR, text)


@contextmanager
def stopped_as_by_ctrl_c() -> Iterator[None]:
    """Lets SIGTERM and a closed terminal raise KeyboardInterrupt, so that the nodes are given back."""
    heeded = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) != signal.SIG_IGN]
    usual = {each: signal.signal(each, signal.default_int_handler) for each in heeded}
    try:
        yield
    finally:
        for each, handler in usual.items():
            signal.signal(each, handler)


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """Yields a function that shows what is being done, on a terminal only."""
    columns = (SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, disable=not sys.stderr.isatty()) as display:
        task = display.add_task("")
        yield lambda what: display.update(task, description=printable(what))


@contextmanager
def workplace(arguments: argparse.Namespace, kind: str) -> Iterator[Workplace]:
    """For a parser with add_node_set. Do the work inside with gate.testbed.workflow.carry_out."""
    setup, nodes = setup_from(arguments), list(parse_nodes(arguments.nodeset))
    config = setup.load()
    with (
        stopped_as_by_ctrl_c(),
        sound_database(config.database(setup.state_dir), alarm),
        status_line() as tell,
        open_testbed(setup, config, kind, nodes, tell, arguments.reservation) as testbed,
    ):
        yield Workplace(setup, config, testbed, nodes)


def exit_status(testbed: Testbed, status: int) -> int:
    """The command's own, unless it was interrupted or could not clear up, which it then says."""
    for problem in testbed.problems:
        warn(f"gate-sweep: {problem}")
    return COULD_NOT_RUN if testbed.problems else INTERRUPTED if testbed.stopping.is_set() else status
