"""Drains a node in service as a hook would: the patrol has blamed it, or it fails a site's long check."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence

from gate import actions
from gate.blame import Accusation
from gate.inspection import grade
from gate.model.finding import DRAINING, Finding
from gate.model.reason import Reason, encode, reason_for
from gate.model.record import Record
from gate.model.settings import Settings
from gate.policy.trials import Trial
from gate.store.fleet.outcomes import CAPPED, Conclusion
from gate.store.journal import new_id
from gate.sweep.context import ProfileContext
from gate.testbed.protocol import Lease

# Side by side, claims that are then withdrawn would take each other's room under the cap.
_ONE_DRAIN_AT_A_TIME = threading.Lock()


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
    """finding is that of the first charge."""
    why = "; ".join(f"rail {charge.rail} is {charge.why}" for charge in charges)
    return _drain(context, node, why, finding, len(charges) - 1, boot)


def run_long_checks(context: ProfileContext, lease: Lease) -> tuple[list[Trial], Conclusion | None]:
    """Runs those that are due. A node that fails one is drained while the sweep's job still has it."""
    steps, failing = context.new_ladder(lease), list[Finding]()
    due = context.long_checks_for(lease)
    # The reason is all that remembers the fault, and it names one check. So the first to fail ends the test.
    for check in (check for check in lease.reading.passive.long_checks if due is None or check in due):
        trials = steps.long_checks([check])
        if failing := [each for trial in trials for each in trial.findings if each.severity in DRAINING]:
            break
    context.testbed.history.add_trials(steps.trials)
    if not failing:
        return steps.trials, None
    why, boot = f"fails {'; '.join(each.line() for each in failing)}", lease.reading.passive.boot
    with _ONE_DRAIN_AT_A_TIME:
        return steps.trials, _drain(context, lease.node, why, failing[0], len(failing) - 1, boot)


def _drain(
    context: ProfileContext, node: str, why: str, finding: Finding, more: int, boot: str | None
) -> Conclusion:
    """A node that may not be drained is a suspect."""
    settings, check = context.config.settings_for(node), finding.check
    if not settings.enforcing or settings.level(check) not in DRAINING:
        cause = f"{check} is set to {settings.level(check)}" if settings.enforcing else "observe mode"
        return Conclusion(node, "suspect", f"{why}; not drained: {cause}")
    reason = reason_for(finding, "sweep", None, more, boot, new_id())
    outcome = actions.drain(context.testbed.slurm, node, settings, reason)
    if outcome.action == "drained":
        record = _drain_record(node, settings, boot, finding, reason)
        context.testbed.problems += actions.tell_site(settings, record)
        return Conclusion(node, "drained", why)
    if outcome.action == "capped" and context.config.on_event:
        context.testbed.history.remark(node, CAPPED, check)
    return Conclusion(
        node, "suspect", f"{why}; not drained: {outcome.why or 'the gate has drained it already'}"
    )
