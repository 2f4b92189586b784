"""gate answer"""

from __future__ import annotations

import argparse
import sys

from gate.config.setup import Setup
from gate.model.errors import GateError
from gate.typed import TYPE_CHECKING

if TYPE_CHECKING:
    from gate.fleet.wire import Message


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The question comes on standard input."""


def _doctor(setup: Setup, question: Message) -> Message:
    from gate.admin.doctor.remote import answer

    return answer(setup)


def run(arguments: argparse.Namespace, setup: Setup) -> int:
    from gate.fleet import wire
    from gate.fleet.answer import answer

    if sys.stdin.isatty():
        raise GateError("gate answer is for the sweep's host to run over ssh; try gate check or gate history")
    question = wire.unpack(sys.stdin.buffer.read(wire.SIZE_LIMIT))
    sys.stdout.buffer.write(wire.pack(answer(setup, question, doctor=_doctor)))
    return 0
