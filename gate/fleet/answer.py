"""A node's side of ssh: the answer to each question. None changes the gate's state there."""

from __future__ import annotations

import base64
import time
from typing import Callable

from gate.config.cluster import parse
from gate.config.setup import Setup
from gate.fleet.cursor import news
from gate.fleet.status import check_with, node_status
from gate.fleet.wire import Message
from gate.model.errors import GateError
from gate.store.journal import Journal


def _evidence(setup: Setup, question: Message) -> Message:
    """The journal is sent even where the checks cannot run, unless the question declines it."""
    answer: Message = {"records": [], "cursor": [], "more": False, "status": None, "problem": None}
    if question.get("journal", True):
        answer.update(news(Journal(setup.state_dir), question["cursor"])._asdict())
    try:
        answer["status"] = node_status(setup, setup.settings())
    except GateError as error:
        answer["problem"] = str(error)
    return answer


def _capture(setup: Setup, question: Message) -> Message:
    from gate.capture.archive import pack
    from gate.capture.record import take_capture

    return {"capture": base64.b64encode(pack(take_capture(setup), time=time.time())).decode()}


def _preview(setup: Setup, question: Message) -> Message:
    config = parse(question["config"], "the new config")
    return {"check": check_with(setup, config.settings_for(setup.node), question["full"])}


def _commands(setup: Setup, question: Message) -> Message:
    from gate.fleet.commands import run_here

    return {"results": run_here(question["commands"], question["seconds"])}


Answerer = Callable[[Setup, Message], Message]
_ANSWERS: dict[str, Answerer] = {
    "evidence": _evidence,
    "capture": _capture,
    "preview": _preview,
    "commands": _commands,
}


def answer(setup: Setup, question: Message, **more: Answerer) -> Message:
    """more has the answers that the parts above this one give."""
    answers = {**_ANSWERS, **more}
    try:
        if question.get("ask") not in answers:
            raise GateError(f"this release has no answer to {question.get('ask')!r}")
        return answers[question["ask"]](setup, question)
    except (GateError, OSError) as error:
        return {"error": str(error)}
