"""How one of the gate's drains came to its end, and so whether it needed a person."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from gate.model.catalogue import needs_reset
from gate.model.remedy import PERSON, Attempt

# remedy  a sweep resumed it after a remedy of the gate's
# sweep   a sweep resumed it, and nothing had to be done on the node
# repair  a sweep resumed it after something that the gate did not do
# held    it waited for a person, or the remedies had run out
# person  somebody resumed it, asked for its test, or gave it a reason of their own
Ending = Literal["remedy", "sweep", "repair", "held", "person"]
UNAIDED = ("remedy", "sweep")


class DrainOutcome(NamedTuple):
    time: float
    result: str
    why: str | None
    kind: str | None  # of its sweep


def last_resume(outcomes: Sequence[DrainOutcome]) -> DrainOutcome | None:
    return next((each for each in reversed(outcomes) if each.result == "resumed"), None)


def ending(check: str, outcomes: Sequence[DrainOutcome], attempts: Sequence[Attempt], outage: bool) -> Ending:
    """Takes the drain's outcomes and attempts, the oldest first. outage says that a switch had caused it."""
    if any(each.result == "held" for each in outcomes) or any(each.step == PERSON for each in attempts):
        return "held"
    resume = last_resume(outcomes)
    if not resume or resume.kind == "nodes":
        return "person"
    if outage:
        return "sweep"
    failed = max((each.time for each in outcomes if each.result == "failed"), default=0)
    # A step that a failed test has followed did not help.
    if any(each.result != "failed" and (each.ended or resume.time) >= failed for each in attempts):
        return "remedy"
    return "repair" if failed or needs_reset(check) else "sweep"
