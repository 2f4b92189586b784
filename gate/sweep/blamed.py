"""Drains a node in service that the patrol has blamed, as a hook would."""

from __future__ import annotations

import time
from collections.abc import Sequence

from gate import actions
from gate.blame import Accusation
from gate.inspection import grade
from gate.model.finding import DRAINING, Finding
from gate.model.reason import Reason, encode, reason_for
from gate.model.record import Record
from gate.model.settings import Settings
from gate.store.fleet.outcomes import Conclusion
from gate.store.journal import new_id
from gate.sweep.context import ProfileContext


def _drain_record(
    node: str, settings: Settings, boot: str | None, finding: Finding, reason: Reason
) -> Record:
    """A drain by the patrol in the form of a hook's record, for the site's on_drain program."""
    now, graded = time.time(), grade([finding], settings)[0][0]
    return {
        "id": reason.fields["id"],
        "node": node,
        "time": now,
        "hook": "sweep",
        "job": None,
        "restart": None,
        "boot": boot,
        "profile": settings.profile.name if settings.profile else None,
        "mode": "enforce",
        "verdict": "fail",
        "action": "drained",
        "why": None,
        "reason": encode(reason),
        "first_seen": now,
        "findings": [graded.as_json()],
        "unknown": [],
        "window": None,
        "log_sequence": None,
    }


def drain_blamed(
    context: ProfileContext, node: str, charges: Sequence[Accusation], finding: Finding, boot: str | None
) -> Conclusion:
    """finding is that of the first charge. A node that may not be drained is a suspect."""
    settings, check = context.config.settings_for(node), finding.check
    why = "; ".join(f"rail {charge.rail} is {charge.why}" for charge in charges)
    if not settings.enforcing or settings.level(check) not in DRAINING:
        cause = f"{check} is set to {settings.level(check)}" if settings.enforcing else "observe mode"
        return Conclusion(node, "suspect", f"{why}; not drained: {cause}")
    reason = reason_for(finding, "sweep", None, len(charges) - 1, boot, new_id())
    outcome = actions.drain(context.testbed.slurm, node, settings, reason)
    if outcome.action == "drained":
        record = _drain_record(node, settings, boot, finding, reason)
        context.testbed.problems += actions.tell_site(settings, record)
        return Conclusion(node, "drained", why)
    return Conclusion(node, "suspect", f"{why}; not drained: {outcome.why or 'the gate holds it already'}")
