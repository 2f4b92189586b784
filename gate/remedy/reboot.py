"""Reboots a drained node through Slurm, and follows the reboot to its end in later sweeps."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gate import actions
from gate.model.cluster import NodeState
from gate.model.reason import decode, without_additions
from gate.model.remedy import PERSON, REBOOT, Attempt, AttemptResult, Step
from gate.policy import markers
from gate.policy.ownership import hands_off, is_rebooting, our_reason, reason_replaced, shows_a_reboot
from gate.policy.remedy import Next, Situation
from gate.scheduler import jobs
from gate.scheduler.commands import SlurmError
from gate.store.fleet import attempts, drains
from gate.testbed.fence import forgotten_reason
from gate.testbed.protocol import Testbed

# Up to this release, Slurm lifts the drain of a node whose reboot outlasts ResumeTimeout.
LAST_TO_LIFT_A_DRAIN = "23.02"


@contextmanager
def locked(testbed: Testbed, node: str) -> Iterator[bool]:
    """Yields whether this sweep has the node's lock."""
    taken = testbed.locks.take(node)
    try:
        yield taken
    finally:
        if taken:
            testbed.locks.release(node)


def finish(testbed: Testbed, attempt: Attempt, result: AttemptResult, text: str) -> str:
    with testbed.history.database() as database:
        attempts.finish(database, attempt, result, text, time.time())
    return text


def request(testbed: Testbed, attempt: Attempt) -> str:
    """Asks Slurm for the reboot of a stored attempt. Returns what came of that, in words."""
    node, slurm = attempt.node, testbed.slurm
    try:
        config = slurm.config()
        if not config.text("RebootProgram"):
            return finish(testbed, attempt, "failed", "no reboot: slurm.conf has no RebootProgram")
        if config.release <= LAST_TO_LIFT_A_DRAIN:
            jobs.reserve(slurm.commands, markers.reboot_name(attempt.check, node), [node])
        reason = our_reason(state) if (state := testbed.nodes().get(node)) else None
        if not reason or reason.id != attempt.drain:
            return finish(testbed, attempt, "failed", "no reboot: someone else has changed the drain")
        slurm.reboot(node)
    except SlurmError as error:
        # The request may still land, so the next sweep goes by what Slurm shows.
        return f"the reboot may not have begun: {error}"
    return "it is rebooting, and a later sweep tests it"


def _keep_drain(testbed: Testbed, guard: markers.Claim, state: NodeState) -> None:
    """Puts back a drain that Slurm has lifted. Before ResumeTimeout, only a person can have done that."""
    slurm, text = testbed.slurm, state.reason or ""
    if state.drained or time.time() - guard.made < (slurm.config().number("ResumeTimeout") or 0):
        return
    if text.endswith(" : reboot timed out"):
        slurm.drain(state.name, text)
    elif not hands_off(state):  # it has returned to service, and its reason is gone
        with testbed.history.database() as database:
            listed = [each.reason for each in drains.of_node(database, state.name)[:1]]
            last = drains.last_seen(database, state.name) or next(iter(listed), None)
        reason = without_additions(last) or forgotten_reason(guard.check)
        slurm.drain(state.name, f"{reason} : reboot issued : reboot timed out")


def is_away(state: NodeState) -> bool:
    """Also true of a node that Slurm has not taken back, as when it has booted with a GPU too few."""
    return is_rebooting(state) or state.base == "down" or "invalid_reg" in state.flags


def _end_of_reboot(testbed: Testbed, attempt: Attempt, state: NodeState) -> tuple[AttemptResult, str] | None:
    """None while it lasts."""
    seconds, reason = time.time() - attempt.time, decode(state.reason)
    ours = bool(our_reason(state) and reason and reason.id == attempt.drain)
    overdue = abs(seconds) > testbed.rules.reboot_time
    if "reboot_requested" in state.flags and (overdue or not ours):
        testbed.slurm.cancel_reboot(state.name)
        why = f"it is still {state.state}" if ours else "someone else has changed the drain"
        return "failed", f"the reboot was called off: {why}"
    if is_away(state):
        return ("failed", f"it is not back {seconds:.0f} s after its reboot") if overdue else None
    if ours and not shows_a_reboot(state):
        return "failed", "no reboot: Slurm has not had the request, or has lost it"
    return "done", f"it was back within {seconds:.0f} s of its reboot"


def _follow(testbed: Testbed, attempt: Attempt, state: NodeState | None) -> None:
    if attempt.step != REBOOT or not state:
        why = "its sweep was killed" if state else "Slurm no longer lists the node"
        finish(testbed, attempt, "failed", f"{attempt.text}, and {why}")
    elif end := _end_of_reboot(testbed, attempt, state):
        with testbed.history.database() as database:
            attempts.finish(database, attempt, *end, time.time())
            # No test can follow, which would hand it over.
            if end[0] == "failed" and hands_off(state) and (our_reason(state) or reason_replaced(state)):
                situation = Situation(testbed.rules, attempt.drain, time.time())
                person = Next(attempt.check, Step(PERSON), why="its reboot has failed")
                attempts.add(database, person.attempt(state.name, situation))


def _follow_node(testbed: Testbed, node: str) -> None:
    """Call it with the node's lock. Everything is read anew, since another sweep may just have let go."""
    guards = [each for each in markers.reboots(testbed.slurm.reservations()) if each.node == node]
    if guards and (state := testbed.nodes().get(node)) and not is_rebooting(state):
        _keep_drain(testbed, guards[0], state)
        for guard in guards:
            testbed.slurm.delete_reservation(guard.name)
    with testbed.history.database() as database:
        started = [each for each in attempts.under_way(database) if each.node == node]
    for attempt in started:
        if state := testbed.nodes().get(node):
            actions.restore_flag(testbed.slurm, state)
        _follow(testbed, attempt, state)


def follow_up(testbed: Testbed) -> None:
    """Ends the attempts that earlier sweeps have left under way, and removes the reservations of ended reboots."""
    with testbed.history.database() as database:
        nodes = {each.node for each in attempts.under_way(database)}
    with suppress(SlurmError):  # the sweep's next call will say so
        nodes.update(guard.node for guard in markers.reboots(testbed.reservations()))
    for node in sorted(nodes):
        with locked(testbed, node) as ours:
            try:
                if ours:
                    _follow_node(testbed, node)
            except SlurmError as error:
                testbed.problems.append(f"cannot follow the remedy of {node}: {error}")
