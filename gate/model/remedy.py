"""The steps of a remedy, and the record of one attempt."""

from __future__ import annotations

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
