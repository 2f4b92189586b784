"""Asks Slurm where the node stands, drains it for a hook's due faults, and keeps the ledger in step."""

from __future__ import annotations

import os
import time

from gate import actions, files
from gate.actions import Drain, Outcome
from gate.hooks import receipt
from gate.hooks.output import store
from gate.hooks.visit import Visit
from gate.model.catalogue import rank
from gate.model.ledger import PATH, Fault, Ledger, Receipt
from gate.model.reason import Reason, encode, reason_for
from gate.policy import markers, memory
from gate.policy.ownership import in_slurms_words
from gate.scheduler.commands import SlurmError

# A drain takes six calls, which together get this many times slurm_timeout.
_TIMEOUTS_A_DRAIN = 3
# While a pause lasts, these may be the work that it was asked for.
_LINK_EVENTS = ("link.errors", "link.flap")


def reason_of(visit: Visit, faults: list[Fault]) -> Reason | None:
    if not faults:
        return None
    first = min(faults, key=lambda fault: rank(fault.finding.check))
    return reason_for(
        first.finding, first.hook, first.job, len(faults) - 1, visit.inspection.facts.boot, visit.id
    )


def _reason(visit: Visit) -> Reason | None:
    return reason_of(visit, [fault for fault in visit.due if not fault.only_if_held])


def _turned_down_lately(visit: Visit, ledger: Ledger) -> Outcome | None:
    """Under an open cap or a pause, nodes must not ask the controller again at every job."""
    reason = _reason(visit) or reason_of(visit, ledger.faults)
    when, action = ledger.turned_down.get(reason.check if reason else "", (0, ""))
    recent = 0 <= time.time() - when < visit.settings.cap_retry
    return Outcome(action, f"as Slurm showed {time.time() - when:.0f} s ago", when) if recent else None


def _end_earlier_drain(visit: Visit, drain: Drain, earlier: Ledger) -> None:
    """A node that was held is in service: a person has resumed it, or the controller has lost the drain."""
    acted = [fault for fault in earlier.faults if fault.acted]
    if not acted or not drain.in_service:
        return
    # The sweep may have fenced and undrained the node between the two reads.
    drain.reservations = drain.slurm.reservations()
    if drain.fenced:
        return
    if receipt.drain_was_lost(drain, earlier.receipt):
        due = {fault.finding.key for fault in visit.due}
        visit.due = [*visit.due, *(f for f in acted if f.origin != PATH and f.finding.key not in due)]
        visit.problems.append("Slurm's controller has restarted without saving the node's drain")

    def edit(ledger: Ledger) -> None:
        memory.reopen(ledger, visit.due)
        memory.note_in_service(ledger)

    visit.ledger_file.change(edit)


def _note(ledger: Ledger, visit: Visit, drain: Drain, reason: Reason | None, outcome: Outcome) -> None:
    state, now = drain.nodes.get(drain.node), time.time()
    if state and state.drained and not in_slurms_words(state):
        ledger.reason = state.reason
    if state and state.drained and receipt.has_served(ledger.receipt):
        ledger.receipt = None
    if outcome.action == "drained":
        ledger.receipt = None  # that of an earlier drain says nothing about this one
    if outcome.action in ("drained", "held"):
        acted = {fault.finding.key for fault in ledger.faults if fault.acted}
        # A prolog would see a fault of the data path again by itself.
        if any(fault.origin != PATH and fault.finding.key not in acted for fault in visit.due):
            ledger.receipt = ledger.receipt or Receipt(markers.receipt_name(visit.id, drain.node), now)
        if visit.due:
            memory.note_held(ledger, visit.due, outcome.action == "drained", now)
    elif outcome.action in ("free", "capped", "paused") and drain.in_service:
        memory.note_in_service(ledger)
    if reason and outcome.action == "drained":
        ledger.reason = encode(reason)
    if reason and outcome.action in ("capped", "paused") and not any(fault.acted for fault in ledger.faults):
        ledger.turned_down[reason.check] = [now, outcome.action]


def _ask(visit: Visit, drain: Drain, earlier: Ledger) -> Outcome:
    def record_first() -> None:
        visit.action, visit.reason = "pending", encode(reason) if reason else None
        store(visit)

    drain.account = earlier.account
    try:
        drain.read()
        _end_earlier_drain(visit, drain, earlier)
        reason = _reason(visit)
        outcome = drain.attempt(reason, record_first)
    except SlurmError as error:
        return Outcome("pending", str(error))
    visit.ledger_file.change(lambda ledger: _note(ledger, visit, drain, reason, outcome))
    return outcome


def _in_turn(visit: Visit, drain: Drain) -> Outcome:
    earlier = visit.ledger_file.read()
    outcome = _turned_down_lately(visit, earlier) or _ask(visit, drain, earlier)
    if outcome.action == "paused":
        visit.ledger_file.change(lambda ledger: memory.forget_pending(ledger, _LINK_EVENTS, outcome.since))
    return outcome


def _out_of_turn(visit: Visit, drain: Drain) -> Outcome:
    """Where many jobs start at once, the last ones must not run on a node that the first has drained."""
    if visit.hook == "prolog":
        drain.slurm.commands.start_budget()
        outcome = actions.standing(drain.slurm, drain.node, visit.settings)
        if outcome.out_of_service:
            return outcome
    return Outcome("pending", "another hook on this node is still waiting for Slurm")


def hold(visit: Visit, drain: Drain) -> Outcome:
    """One hook of a node at a time, so that the second finds the first one's reason and keeps it."""
    drain.slurm.commands.start_budget(_TIMEOUTS_A_DRAIN)
    patience = (_TIMEOUTS_A_DRAIN - 1) * visit.settings.slurm_timeout
    try:
        turn = files.lock(os.path.join(visit.setup.state_dir, "drain.lock"), patience)
    except TimeoutError:
        return _out_of_turn(visit, drain)
    except OSError:
        turn = os.open(os.devnull, os.O_RDONLY)  # a state directory that is broken must not spare a bad node
    try:
        return _in_turn(visit, drain)
    finally:
        os.close(turn)
