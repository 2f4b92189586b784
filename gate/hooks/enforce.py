"""Acts on a node's open faults: the drain and the job first, then all that can wait.

A hook on a node without one never imports this.
"""

from __future__ import annotations

import time

from gate import actions
from gate.actions import Drain, Outcome
from gate.hooks import receipt
from gate.hooks.draining import drain_if_due, reason_of
from gate.hooks.output import complain, record
from gate.hooks.steps import Decision, Ending, HookRun, Judgement, record_of
from gate.model.catalogue import rank
from gate.model.job import ADMIN_COMMENT, Job
from gate.model.ledger import HookFailure, Ledger
from gate.model.nodeset import unfold
from gate.model.reason import Reason, encode
from gate.policy import markers
from gate.scheduler.commands import SlurmError
from gate.scheduler.slurm import Slurm, connect

_DEFAULT_MIN_JOB_AGE, _YEAR = 300, 365 * 86400
# For a job's epilogs, the controller's next purge, and slurmd's last report.
_PURGE_SECONDS = 300


def read_outages(run: HookRun) -> list[markers.OutageMarker]:
    """The outages of this node's switches that the sweep's host has seen. Empty if Slurm does not answer."""
    try:
        outages = markers.outages(connect(run.settings).reservations())
    except SlurmError:
        return []
    return [outage for outage in outages if run.setup.node in unfold(outage.nodes)]


def _note_failure(run: HookRun, reason: str, until: float = 0) -> None:
    failure = HookFailure(run.hook, reason, until, run.job.id if run.job else "")

    def note(ledger: Ledger) -> None:
        earlier = ledger.failure  # slurmd may still be reporting that one too
        ledger.failure = failure._replace(until=max(until, earlier.until if earlier else 0))

    run.ledger_file.change(note)


def _reported_until(slurm: Slurm) -> float:
    """slurmd reports a failed prolog again and again if another has ended the job, until Slurm forgets it."""
    slurm.commands.start_budget()
    try:
        kept = slurm.ended_jobs_are_kept() or _YEAR
    except SlurmError:
        kept = _DEFAULT_MIN_JOB_AGE
    return time.time() + kept + _PURGE_SECONDS


def _refuse(run: HookRun, judged: Judgement, slurm: Slurm, job: Job) -> bool:
    """Moves the job on, and returns whether it has been cancelled."""
    faults = [fault._replace(only_if_held=False) for fault in judged.due if fault.finding.severity == "fail"]
    reason = reason_of(run, judged, faults)
    assert reason
    message = f"node {run.setup.node} failed {reason.check} before the job started; not the job's fault"
    # Slurm drains for the prolog's failure if someone resumes the node before slurmd's last report of it.
    # That is noted first, since Slurm may end this hook when another node has refused the job.
    shared = job.multi_node or job.heterogeneous
    _note_failure(run, encode(reason), time.time() + _PURGE_SECONDS if shared else 0)
    if not (failure := actions.move_job_on(slurm, job.id, ADMIN_COMMENT + message)):
        return False
    if run.settings.cancel_refused and actions.cancel_refused(slurm, job.id):
        complain(f"job {job.id} was refused and is cancelled, since Slurm cannot requeue it")
        return True
    complain(f"job {job.id} was refused, and Slurm decides whether it runs again: {failure}")
    if shared or run.settings.cancel_refused:  # a cancel that timed out may still land
        _note_failure(run, encode(reason), _reported_until(slurm))
    return False


def _warn_owner(run: HookRun, judged: Judgement, slurm: Slurm, job: str) -> None:
    finding = min((fault.finding for fault in judged.due), key=lambda finding: rank(finding.check))
    message = f"node {run.setup.node} fails {finding.line()}; the job runs there, since the cap on drains is reached"
    actions.tell_owner(slurm, job, ADMIN_COMMENT + message)


def _expedited(run: HookRun, slurm: Slurm) -> bool:
    """Slurm holds a failed job with --requeue=expedite, unless an epilog blames the node."""
    slurm.commands.start_budget()
    try:
        return bool(run.job and run.job.failed and slurm.is_expedited(run.job.id))
    except SlurmError:
        return False


def _decide(run: HookRun, outcome: Outcome, reason: Reason | None) -> Decision:
    written = encode(reason) if reason and outcome.action in ("drained", "unwritten") else None
    if outcome.action == "unwritten":
        # For a failed epilog Slurm drains the node itself, before the next job.
        return Decision("failed-hook" if run.hook == "epilog" else "pending", outcome.why, written)
    return Decision("none" if outcome.action == "free" else outcome.action, outcome.why, written)


def _deal_with_job(run: HookRun, judged: Judgement, slurm: Slurm, outcome: Outcome) -> tuple[bool, bool]:
    """Moves the job on or tells its owner. Returns whether the hook fails, and whether the job is cancelled."""
    if run.hook == "epilog":
        blamed = outcome.ours and bool(judged.due)
        return outcome.action == "unwritten" or (blamed and _expedited(run, slurm)), False
    severe = any(fault.finding.severity == "fail" for fault in judged.due)
    refuses = run.hook == "prolog" and outcome.out_of_service and severe
    if run.job and refuses:
        return True, _refuse(run, judged, slurm, run.job)
    if run.job and judged.due and outcome.action == "capped":
        _warn_owner(run, judged, slurm, run.job.id)
    return refuses, False


def _update_markers(run: HookRun, drain: Drain) -> None:
    wanted = run.ledger_file.read().receipt
    drain.slurm.commands.start_budget()
    if wanted and wanted.name == markers.receipt_name(run.id, drain.node):
        receipt.write(drain, run.ledger_file, wanted.name)
    drain.tidy(receipt.spent(drain, wanted))


def act(run: HookRun, judged: Judgement) -> Ending:
    drain = Drain(connect(run.settings), run.setup.node, run.settings)
    judged, outcome = drain_if_due(run, judged, drain)
    reason = reason_of(run, judged, judged.due)
    if run.hook == "prolog" and outcome.out_of_service:
        judged = judged.with_due(judged.ledger.faults)
    if outcome.action == "free":
        judged = judged.without(judged.due)
    decision = _decide(run, outcome, reason) if judged.due else Decision()
    if decision.action == "failed-hook":
        _note_failure(run, str(decision.reason))
    problems = [*judged.problems, *record(run, judged, decision)]
    fails, cancelled = _deal_with_job(run, judged, drain.slurm, outcome)
    if outcome.action in ("pending", "unwritten"):  # a drain that may still land keeps its claim
        trouble = "could not be drained" if judged.due else "has an open fault, and Slurm could not be asked"
        problems.append(f"the node {trouble}: {outcome.why}")
    else:
        _update_markers(run, drain)
    if outcome.action == "drained":
        problems += actions.tell_site(run.settings, record_of(run, judged, decision))
    return Ending(fails, problems, judged, decision, cancelled)
