"""Acts on a node's open faults: the drain and the job first, then all that can wait.

A hook on a node without one never imports this.
"""

from __future__ import annotations

import json
import time

from gate import actions
from gate.actions import Drain, Outcome
from gate.hooks import receipt
from gate.hooks.hold import hold, reason_of
from gate.hooks.output import complain, publish
from gate.hooks.visit import Visit
from gate.model.catalogue import rank
from gate.model.job import ADMIN_COMMENT
from gate.model.ledger import Fault, HookFailure
from gate.model.reason import encode
from gate.node.programs import run, site_environment
from gate.policy import markers
from gate.scheduler.commands import SlurmError
from gate.scheduler.slurm import Slurm, connect

_ON_DRAIN_SECONDS = 10
_DEFAULT_MIN_JOB_AGE, _YEAR = 300, 365 * 86400
# For a job's epilogs, the controller's next purge, and slurmd's last report.
_PURGE_SECONDS = 300
# For the rest of this hook, and the prologs after it.
_REPORT_SECONDS = 120


def _note_failure(visit: Visit, reason: str, until: float = 0) -> None:
    failure = HookFailure(visit.hook, reason, until)
    visit.ledger_file.change(lambda ledger: setattr(ledger, "failure", failure))


def _reported_until(slurm: Slurm) -> float:
    """slurmd reports a failed prolog again and again for a job that has ended, until Slurm forgets the job."""
    slurm.commands.start_budget()
    try:
        kept = slurm.ended_jobs_are_kept() or _YEAR
    except SlurmError:
        kept = _DEFAULT_MIN_JOB_AGE
    return time.time() + kept + _PURGE_SECONDS


def _refuse(visit: Visit, slurm: Slurm, job: str, faults: list[Fault]) -> None:
    reason = reason_of(visit, faults)
    assert reason
    message = f"node {visit.setup.node} failed {reason.check} before the job started; not the job's fault"
    if failure := actions.move_job_on(slurm, job, ADMIN_COMMENT + message):
        complain(f"job {job} was refused, and is left to Slurm, which did not requeue it: {failure}")
    # Slurm drains for the prolog's failure if someone resumes the node before slurmd's last report of it.
    _note_failure(visit, encode(reason), _reported_until(slurm) if failure else time.time() + _REPORT_SECONDS)


def _warn_owner(visit: Visit, slurm: Slurm, job: str) -> None:
    finding = min((fault.finding for fault in visit.due), key=lambda finding: rank(finding.check))
    message = f"node {visit.setup.node} fails {finding.line()}; the job runs there, since the cap on drains is reached"
    actions.tell_owner(slurm, job, ADMIN_COMMENT + message)


def _expedited(visit: Visit, slurm: Slurm) -> bool:
    """Slurm holds a failed job with --requeue=expedite, unless an epilog blames the node."""
    slurm.commands.start_budget()
    try:
        return bool(visit.job and visit.job.failed and slurm.is_expedited(visit.job.id))
    except SlurmError:
        return False


def _tell_site(visit: Visit) -> None:
    document = json.dumps({"schema": 1, **visit.record()})
    result = run(visit.settings.on_drain, _ON_DRAIN_SECONDS, site_environment(visit.setup.node), document)
    if result.status != 0:
        visit.problems.append(
            f"on_drain failed: {result.errors.strip()[-200:] or f'exit status {result.status}'}"
        )


def _record(visit: Visit, outcome: Outcome) -> None:
    if outcome.action == "free":
        visit.dismiss(visit.due)
    if outcome.action not in ("drained", "unwritten"):
        visit.reason = None
    if outcome.action in ("pending", "unwritten"):
        trouble = "could not be drained" if visit.due else "has an open fault, and Slurm could not be asked"
        visit.problems.append(f"the node {trouble}: {outcome.why}")
    visit.action, visit.why = (outcome.action, outcome.why) if visit.due else ("none", None)
    if outcome.action == "unwritten":
        visit.action = "failed-hook" if visit.hook == "epilog" else "pending"
    if visit.action == "failed-hook":
        _note_failure(visit, str(visit.reason))
    publish(visit)


def _deal_with_job(visit: Visit, slurm: Slurm, outcome: Outcome) -> bool:
    """Whether the hook must fail."""
    if visit.hook == "epilog":
        # For a failed epilog Slurm drains the node itself, and keeps a reason that is there.
        blamed = visit.action in ("drained", "held")
        return visit.action == "failed-hook" or (blamed and _expedited(visit, slurm))
    refusing = [fault for fault in visit.due if fault.finding.severity == "fail"]
    refuses = visit.hook == "prolog" and outcome.out_of_service and bool(refusing)
    if visit.job and refuses:
        _refuse(visit, slurm, visit.job.id, refusing)
    elif visit.job and visit.action == "capped":
        _warn_owner(visit, slurm, visit.job.id)
    return refuses


def _update_markers(visit: Visit, drain: Drain) -> None:
    wanted = visit.ledger_file.read().receipt
    drain.slurm.commands.start_budget()
    if wanted and wanted.name == markers.receipt_name(visit.id, drain.node):
        receipt.write(drain, visit.ledger_file, wanted.name)
    drain.tidy(receipt.spent(drain, wanted))


def enforce(visit: Visit, unseen: list[Fault]) -> bool:
    """Whether the hook must fail. unseen are the open faults that this hook has not found itself."""
    drain = Drain(connect(visit.settings), visit.setup.node, visit.settings)
    outcome = hold(visit, drain)
    if visit.hook == "prolog" and outcome.out_of_service:
        due = {fault.finding.key for fault in visit.due}
        visit.due = [*visit.due, *(fault for fault in unseen if fault.finding.key not in due)]
    _record(visit, outcome)
    fails = _deal_with_job(visit, drain.slurm, outcome)
    # A drain that may still land keeps its claim, and so its room under the cap.
    if outcome.action not in ("pending", "unwritten"):
        _update_markers(visit, drain)
    if outcome.action == "drained" and visit.settings.on_drain:
        _tell_site(visit)
    return fails
