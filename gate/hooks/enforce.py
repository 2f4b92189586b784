"""Acts on a hook's due faults. A hook that passes never imports this."""

from __future__ import annotations

import json
import os
import time

from gate import actions, files
from gate.actions import Outcome
from gate.hooks.output import complain, publish, store
from gate.hooks.visit import Visit
from gate.model.catalogue import rank
from gate.model.ledger import Fault, Ledger
from gate.model.reason import Reason, encode, reason_for
from gate.node.programs import run, site_environment
from gate.policy import memory
from gate.scheduler.slurm import Slurm, connect

_ON_DRAIN_SECONDS = 10
# While a pause lasts, these may be the work that it was asked for.
_LINK_EVENTS = ("link.errors", "link.flap")


def _reason(visit: Visit) -> Reason | None:
    faults = sorted((f for f in visit.due if not f.only_if_held), key=lambda fault: rank(fault.finding.check))
    if not faults:
        return None
    first = faults[0]
    return reason_for(
        first.finding, first.hook, first.job, len(faults) - 1, visit.inspection.facts.boot, visit.id
    )


def _turned_down_lately(visit: Visit, reason: Reason | None) -> Outcome | None:
    """Under an open cap or a pause, nodes must not ask the controller again at every job."""
    when, action = visit.ledger_file.read().turned_down.get(reason.check if reason else "", (0, ""))
    recent = 0 <= time.time() - when < visit.settings.cap_retry
    return Outcome(action, f"as Slurm showed {time.time() - when:.0f} s ago", when) if recent else None


def _note(ledger: Ledger, visit: Visit, reason: Reason | None, outcome: Outcome) -> None:
    if outcome.action in ("drained", "held"):
        memory.note_held(ledger, visit.due, outcome.action == "drained", time.time())
    elif outcome.action in ("free", "capped", "paused"):
        memory.note_in_service(ledger)
    if reason and outcome.action in ("capped", "paused"):
        ledger.turned_down[reason.check] = [time.time(), outcome.action]
    if outcome.action == "paused":
        memory.forget_pending(ledger, _LINK_EVENTS, outcome.since)


def _hold(visit: Visit, slurm: Slurm, reason: Reason | None) -> Outcome:
    def record_first() -> None:
        visit.action, visit.reason = "pending", encode(reason) if reason else None
        store(visit)

    if known := _turned_down_lately(visit, reason):
        if known.action == "paused":
            visit.ledger_file.change(lambda ledger: memory.forget_pending(ledger, _LINK_EVENTS, known.since))
        return known
    outcome = actions.drain(slurm, visit.setup.node, visit.settings, reason, record_first)
    visit.ledger_file.change(lambda ledger: _note(ledger, visit, reason, outcome))
    return outcome


def _out_of_turn(visit: Visit, slurm: Slurm) -> Outcome:
    """Where many jobs start at once, the last ones must not run on a node that the first has drained."""
    if visit.hook == "prolog":
        slurm.commands.start_budget()
        outcome = actions.standing(slurm, visit.setup.node, visit.settings)
        if outcome.out_of_service:
            return outcome
    return Outcome("pending", "another hook on this node is still waiting for Slurm")


def _in_turn(visit: Visit, slurm: Slurm, reason: Reason | None) -> Outcome:
    """One hook of a node at a time, so that the second finds the first one's reason and keeps it."""
    try:
        turn = files.lock(os.path.join(visit.setup.state_dir, "drain.lock"), visit.settings.slurm_timeout)
    except TimeoutError:
        return _out_of_turn(visit, slurm)
    except OSError:
        turn = os.open(os.devnull, os.O_RDONLY)  # a state directory that is broken must not spare a bad node
    try:
        slurm.commands.start_budget()
        return _hold(visit, slurm, reason)
    finally:
        os.close(turn)


def _refuse(visit: Visit, slurm: Slurm, job: str, fault: Fault) -> None:
    finding = fault.finding
    message = f"slurm-gate: node {visit.setup.node} failed {finding.check} before the job started; not the job's fault"
    failure = actions.move_job_on(slurm, job, message)
    if failure:
        complain(f"job {job} was not requeued, and ends here: {failure}")


def _tell_site(visit: Visit) -> None:
    document = json.dumps({"schema": 1, **visit.record()})
    result = run(visit.settings.on_drain, _ON_DRAIN_SECONDS, site_environment(visit.setup.node), document)
    if result.status != 0:
        visit.problems.append(
            f"on_drain failed: {result.errors.strip()[-200:] or f'exit status {result.status}'}"
        )


def enforce(visit: Visit, unseen: list[Fault]) -> bool:
    """Whether the hook must fail. unseen are faults that another hook drained the node for a moment ago."""
    slurm, reason = connect(visit.settings), _reason(visit)
    outcome = _in_turn(visit, slurm, reason)
    visit.action, visit.why = outcome.action, outcome.why
    if outcome.action == "held":
        visit.due = [*visit.due, *unseen]
    if outcome.action == "free":
        visit.action = "none"
        visit.dismiss(visit.due)
    if outcome.action not in ("drained", "unwritten"):
        visit.reason = None
    if outcome.action in ("pending", "unwritten"):
        visit.problems.append(f"the node could not be drained: {outcome.why}")
    # Slurm then drains the node itself, before the next job.
    fail_hook = outcome.action == "unwritten" and visit.hook == "epilog"
    if outcome.action == "unwritten":
        visit.action = "failed-hook" if fail_hook else "pending"
    # Both come before the requeue, at which Slurm may end this hook.
    publish(visit)
    if outcome.action == "drained" and visit.settings.on_drain:
        _tell_site(visit)
    refusing = [fault for fault in visit.due if fault.finding.severity == "fail"]
    if visit.hook == "prolog" and outcome.out_of_service and refusing:
        fail_hook = True
        if visit.job:
            _refuse(visit, slurm, visit.job.id, min(refusing, key=lambda fault: rank(fault.finding.check)))
    return fail_hook
