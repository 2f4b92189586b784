"""gate answer"""

from __future__ import annotations

import argparse
import sys

from gate.config.setup import Setup
from gate.model.errors import GateError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The question comes on standard input."""


def run(arguments: argparse.Namespace, setup: Setup) -> int:
    from gate.fleet import wire
    from gate.fleet.answer import answer

    if sys.stdin.isatty():
        raise GateError("gate answer is for the sweep's host to run over ssh; try gate check or gate history")
    question = wire.unpack(sys.stdin.buffer.read(wire.SIZE_LIMIT))
    sys.stdout.buffer.write(wire.pack(answer(setup, question)))
    return 0
