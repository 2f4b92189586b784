"""The steps of a remedy, and the record of one attempt."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import Final, Literal, NamedTuple

StepKind = Literal["command", "reset", "reboot", "person"]
COMMAND: Final = "command"
RESET: Final = "reset"
REBOOT: Final = "reboot"
PERSON: Final = "person"
# started  it is under way, or its sweep was killed
# done     the command or reset ended well, or the node is back; only the sweep's proof says that it helped
# failed   it ended badly, or the node is not back
AttemptResult = Literal["started", "done", "failed"]


class Step(NamedTuple):
    kind: StepKind
    command: tuple[str, ...] = ()
    repeats: bool = False  # the command is its check's whole remedy, and runs before every test

    @property
    def words(self) -> str:
        return f"the command {shlex.join(self.command)}" if self.command else _WORDS[self.kind]


_WORDS = {RESET: "a GPU reset", REBOOT: "a reboot", PERSON: "a person"}


def steps_of(remedy: Sequence[str | Sequence[str]]) -> list[Step]:
    """The steps of an entry of [sweep.remedies]. A person follows the last, whether or not it says so."""
    if remedy and isinstance(remedy[0], str) and remedy[0].startswith("/"):
        return [Step(COMMAND, tuple(map(str, remedy)), repeats=True)]
    named = {RESET: Step(RESET), REBOOT: Step(REBOOT)}
    return [named[e] if isinstance(e, str) else Step(COMMAND, tuple(e)) for e in remedy if e != PERSON]


class Attempt(NamedTuple):
    """One step that was taken for a drain. The step "person" says that the gate has nothing left to try."""

    node: str
    drain: str  # the id in the drain's reason
    check: str
    step: StepKind
    time: float
    result: AttemptResult = "started"
    text: str = ""  # what was done and what came of it, in words
    ended: float | None = None
    command: str = ""  # tells one command of a check from the next
    id: int | None = None  # rises with each attempt that is stored
