"""What the sweep has tried on a drained node, and what that leaves for a person to do."""

from __future__ import annotations

from gate.model.catalogue import REBOOT_COMMAND
from gate.model.remedy import PERSON, REBOOT
from gate.remedy.outlook import Outlook


def next_step(outlook: Outlook | None) -> str | None:
    """None where the check's own repair steps apply."""
    if outlook and outlook.goes_on and (step := outlook.next) and not step.step.repeats:
        what = "tests it again" if step.step.kind == PERSON else f"tries {step.step.words}"
        return f"Wait for the sweep, which {what}"
    return None


def lost_in_reboot(outlook: Outlook | None, state: str) -> str | None:
    failed = (
        [each for each in outlook.tried if (each.step, each.result) == (REBOOT, "failed")] if outlook else []
    )
    return (
        f"Look at its console, and power-cycle it: {failed[0].text}"
        if failed and state.startswith("down")
        else None
    )


def untried(steps: list[str], rebooted: bool) -> list[str]:
    """The repair steps, without a reboot if the sweep's has not helped."""
    return [step for step in steps if not (rebooted and REBOOT_COMMAND in step)] or steps
