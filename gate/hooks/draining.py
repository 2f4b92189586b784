"""Asks Slurm where the node stands, drains it for a hook's due faults, and keeps the ledger in step."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable

from gate import actions, files
from gate.actions import Drain, Outcome
from gate.hooks import receipt
from gate.hooks.output import write_record
from gate.hooks.steps import Decision, HookRun, Judgement
from gate.model.catalogue import CHECKS, needs_reset, rank
from gate.model.ledger import PATH, Fault, Ledger, Receipt
from gate.model.reason import Reason, encode, reason_for
from gate.policy import markers, memory
from gate.policy.ownership import in_slurms_words
from gate.scheduler.commands import SlurmError

# A drain takes six calls, which together get this many times slurm_timeout.
_TIMEOUTS_A_DRAIN = 3
# While a pause lasts, these may be the work that it was asked for.
_PAUSED_FOR = [id for id, check in CHECKS.items() if check.far_end and check.is_event]


def reason_of(run: HookRun, judged: Judgement, faults: Iterable[Fault]) -> Reason | None:
    """The reason for these faults, or None if none of them can start a drain."""
    ranked = sorted((f for f in faults if not f.only_if_held), key=lambda fault: rank(fault.finding.check))
    if not ranked:
        return None
    first = ranked[0]
    return reason_for(first.finding, first.hook, first.job, len(ranked) - 1, judged.seen.facts.boot, run.id)


def _turned_down_lately(run: HookRun, reason: Reason | None, ledger: Ledger) -> Outcome | None:
    """Under an open cap or a pause, nodes must not ask the controller again at every job."""
    when, action = ledger.turned_down.get(reason.check if reason else "", (0, ""))
    if not 0 <= (age := time.time() - when) < run.settings.cap_retry:
        return None
    return Outcome("paused" if action == "paused" else "capped", f"as Slurm showed {age:.0f} s ago", when)


def _end_earlier_drain(run: HookRun, judged: Judgement, drain: Drain, earlier: Ledger) -> Judgement:
    """Closes the faults of a node that a person has resumed. If its drain was lost, they are due again."""
    acted = [fault for fault in earlier.faults if fault.acted]
    if not acted or not drain.in_service:
        return judged
    # The sweep may have fenced and undrained the node between the two reads.
    drain.reservations = drain.slurm.reservations()
    if drain.fenced:
        return judged
    if receipt.drain_was_lost(drain, earlier.receipt):
        problems = [*judged.problems, "Slurm's controller has restarted without saving the node's drain"]
        settled = [f for f in acted if needs_reset(f.finding.check) and f.occurrence in earlier.before_boot]
        lost = [fault for fault in acted if fault.origin != PATH and fault not in settled]
        judged = judged.with_due(lost)._replace(problems=problems)

    def edit(ledger: Ledger) -> None:
        memory.reopen(ledger, judged.due)
        memory.note_in_service(ledger)

    run.ledger_file.change(edit)
    return judged


def _note_receipt(ledger: Ledger, run: HookRun, due: list[Fault], outcome: Outcome, served: bool) -> None:
    # That of an earlier drain says nothing about a new one.
    if outcome.action == "drained" or served:
        ledger.receipt = None
    acted = {fault.finding.key for fault in ledger.faults if fault.acted}
    # A prolog would see a fault of the data path again by itself.
    if outcome.ours and any(fault.origin != PATH and fault.finding.key not in acted for fault in due):
        ledger.receipt = ledger.receipt or Receipt(markers.receipt_name(run.id, run.setup.node), time.time())


def _note(ledger: Ledger, run: HookRun, judged: Judgement, drain: Drain, outcome: Outcome) -> None:
    state, now, reason = drain.nodes.get(drain.node), time.time(), reason_of(run, judged, judged.due)
    if state and state.drained and not in_slurms_words(state):
        ledger.reason = state.reason
    if outcome.ours and judged.due:
        memory.note_held(ledger, judged.due, outcome.action == "drained", now)
    elif outcome.action in ("free", "capped", "paused") and drain.in_service:
        memory.note_in_service(ledger)
    if reason and outcome.action == "drained":
        ledger.reason = encode(reason)
    if reason and outcome.action in ("capped", "paused") and not any(fault.acted for fault in ledger.faults):
        ledger.turned_down[reason.check] = (now, outcome.action)


def _ask(run: HookRun, judged: Judgement, drain: Drain, earlier: Ledger) -> tuple[Judgement, Outcome]:
    def record_first() -> None:
        write_record(run, judged, Decision("pending", reason=encode(reason) if reason else None))

    drain.account = earlier.account
    try:
        drain.read()
        judged = _end_earlier_drain(run, judged, drain, earlier)
        reason = reason_of(run, judged, judged.due)
        outcome = drain.attempt(reason, record_first)
    except SlurmError as error:
        return judged, Outcome("pending", str(error))
    served = receipt.has_served(drain, earlier.receipt)

    def note(ledger: Ledger) -> None:
        _note_receipt(ledger, run, judged.due, outcome, served)
        _note(ledger, run, judged, drain, outcome)

    run.ledger_file.change(note)
    return judged, outcome


def _in_turn(run: HookRun, judged: Judgement, drain: Drain) -> tuple[Judgement, Outcome]:
    earlier = run.ledger_file.read()
    known = _turned_down_lately(run, reason_of(run, judged, judged.due or earlier.faults), earlier)
    judged, outcome = (judged, known) if known else _ask(run, judged, drain, earlier)
    if outcome.action == "paused":
        run.ledger_file.change(lambda ledger: memory.forget_pending(ledger, _PAUSED_FOR, outcome.since))
    return judged, outcome


def _out_of_turn(run: HookRun, drain: Drain) -> Outcome:
    """Where many jobs start at once, the last ones must not run on a node that the first has drained."""
    if run.hook == "prolog":
        drain.slurm.commands.start_budget()
        outcome = actions.standing(drain.slurm, drain.node, run.settings)
        if outcome.out_of_service:
            return outcome
    return Outcome("pending", "another hook on this node is still waiting for Slurm")


def drain_if_due(run: HookRun, judged: Judgement, drain: Drain) -> tuple[Judgement, Outcome]:
    """Returns the judgement as Slurm's answer leaves it, and where the node now stands."""
    drain.slurm.commands.start_budget(_TIMEOUTS_A_DRAIN)
    patience = (_TIMEOUTS_A_DRAIN - 1) * run.settings.slurm_timeout
    try:
        # One hook of a node at a time, so that the second finds the first one's reason and keeps it.
        turn = files.lock(os.path.join(run.setup.state_dir, "drain.lock"), patience)
    except TimeoutError:
        return judged, _out_of_turn(run, drain)
    except OSError:
        turn = os.open(os.devnull, os.O_RDONLY)  # a state directory that is broken must not spare a bad node
    try:
        return _in_turn(run, judged, drain)
    finally:
        os.close(turn)
