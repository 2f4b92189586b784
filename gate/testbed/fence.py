"""Lets the sweep's job onto a drained node, and no other job, wherever the sweep is killed.

The reservation is there whenever the node is undrained without proof, and never runs out. The database has the
reason first, and says "open" for as long as the drain may be missing through the sweep's doing.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gate.model.cluster import NodeState
from gate.model.errors import GateError
from gate.model.job import FENCE_PREFIX
from gate.model.nodeset import fold
from gate.model.reason import SLURMS_ADDITIONS, VERSION, Reason, decode, encode, without_additions
from gate.policy import markers
from gate.policy.ownership import failed_hook, hands_off
from gate.scheduler import jobs
from gate.scheduler.commands import SlurmError
from gate.scheduler.slurm import Slurm
from gate.store.fleet import drains, fences
from gate.store.fleet.outcomes import resumes
from gate.store.fleet.sweeps import History
from gate.store.journal import new_id
from gate.testbed.availability import reservation_of
from gate.testbed.leftovers import find_leftovers
from gate.testbed.locks import Locks
from gate.testbed.threads import SharedReading, wait_until

# In place of a check in a fence's name. Having no dot, it takes no room under the cap.
BY_A_PERSON = "manual"
_LOST_REASON = "was drained before a sweep that lost the reason"
# Slurm refuses to delete a reservation until its jobs have ended.
_JOB_END_SECONDS = 60
# The controller flags a new reservation's nodes within five seconds, and nothing shows when it has.
_FLAG_SECONDS = 7

SharedNodes = SharedReading[dict[str, NodeState]]


class Overruled(GateError):
    """Someone else has changed the node's state since the sweep chose it."""


def delete_reservation(slurm: Slurm, name: str) -> None:
    refusals: list[SlurmError] = []

    def gone() -> bool:
        try:
            slurm.delete_reservation(name)
        except SlurmError as error:
            refusals.append(error)
            return all(each.name != name for each in slurm.reservations())
        return True

    if not wait_until(gone, _JOB_END_SECONDS):
        raise refusals[-1]


class Fence:
    def __init__(
        self, slurm: Slurm, nodes: SharedNodes, history: History, node: str, name: str, reason: str
    ) -> None:
        self.slurm, self.nodes, self.history = slurm, nodes, history
        self.node, self.name, self.reason = node, name, reason
        self.is_open = False
        self.proven = False
        self.since = time.time()
        self._in_doubt = False  # an undrain has timed out, and may land at any time

    def _save(self, is_open: bool) -> None:
        row = fences.SavedFence(self.node, self.name, self.reason, self.since, is_open, self.proven)
        with self.history.database() as database:
            fences.save(database, row)
        self.is_open = is_open

    def _state(self) -> NodeState:
        state = self.nodes().get(self.node)
        if not state:
            raise Overruled("Slurm no longer lists the node")
        return state

    def _confirm(self) -> None:
        state = self._state()
        if hands_off(state):
            raise Overruled(f"the node is now {state.state}")
        if not state.drained:
            raise Overruled("someone else has resumed the node")
        if without_additions(state.reason) != without_additions(self.reason):
            raise Overruled(f"someone else has drained the node: {state.reason}")

    def _drain(self, reason: str) -> None:
        # scontrol strips one quote from each end.
        self.slurm.drain(self.node, f'"{reason}"' if '"' in (reason[:1], reason[-1:]) else reason or "none")

    def erect(self) -> None:
        self._save(False)
        jobs.reserve(self.slurm.commands, self.name, [self.node])

    def rename(self, reason: str) -> None:
        """For a drain that Slurm made on the gate's behalf, once the node's journal has shown that."""
        self._confirm()
        self._drain(reason)
        self.reason = reason
        self._save(False)

    def open(self) -> None:
        """Undrains the node, if at this moment it is still drained for the same reason."""
        self._save(True)
        try:
            self._confirm()
        except GateError:
            self._save(False)
            raise
        self._in_doubt = True
        self.slurm.undrain(self.node)
        self._in_doubt = False

    def shut(self) -> None:
        """Puts the drain back. A reason that someone has given meanwhile stays."""
        if not self.is_open:
            return
        state = self._state()
        theirs = state.reason if hands_off(state) and state.reason not in SLURMS_ADDITIONS else None
        # A hook's failure finds only an undrained node. Slurm's other words may hide a person's drain.
        if not state.drained or (failed_hook(state) and state.reason != self.reason):
            self._drain(self.reason if state.drained else theirs or self.reason)
        if not self._in_doubt:
            self._save(False)

    @contextmanager
    def opened(self) -> Iterator[None]:
        try:
            self.open()
            yield
        finally:
            self.shut()

    def leave_open(self) -> None:
        """The node has its proof: from here on, the next sweep would only take the reservation away."""
        self.proven = True
        self._save(False)

    def _drain_was_lost(self) -> bool:
        """A controller that crashes may have saved the undrain, and not the drain after it."""
        state = None if self.proven else self.nodes().get(self.node)
        if not state or state.drained or self.slurm.controller_started() < int(self.since):
            return False
        # A crash that lost the reservation has lost the later undrain too, so this is a person's resume.
        return any(each.name == self.name for each in self.slurm.reservations())

    def remove(self) -> None:
        self.is_open = self.is_open or self._drain_was_lost()
        self.shut()
        if self.is_open:
            raise SlurmError(f"an undrain may still land, so {self.name} stays until the next sweep")
        delete_reservation(self.slurm, self.name)
        with self.history.database() as database:
            fences.remove(database, self.node)


def forgotten_reason(check: str) -> str:
    """For a drain of which only a marker's check is left. "more" makes the next test prove every rail and GPU."""
    return encode(Reason(check, None, {"by": "sweep", "more": "99", "id": new_id(), "v": VERSION}))


def _abandoned(
    slurm: Slurm, nodes: SharedNodes, history: History, node: str, seen: markers.Claim | None
) -> Fence | None:
    """Call it with the node's lock, since its sweep may have ended well in the meantime."""
    with history.database() as database:
        row = fences.saved(database, node)
        resumed, reason = max(resumes(database, node), default=0), drains.last_seen(database, node)
        listed = drains.of_node(database, node)[:1]
    if row:
        fence = Fence(slurm, nodes, history, node, row.reservation, row.reason)
        fence.is_open, fence.proven, fence.since = row.is_open, row.proven, row.since
        return fence
    if not seen or all(each.name != seen.name for each in slurm.reservations()):
        return None
    # The database is lost, or a controller that has crashed has the reservation again.
    if "." in seen.check and not decode(reason):
        # It fenced the gate's drain. A person may have lifted their later one, and no sweep could lift it again.
        own = (drain.reason for drain in listed if drain.check == seen.check)
        reason = without_additions(next(own, None)) or forgotten_reason(seen.check)
    fence = Fence(slurm, nodes, history, node, seen.name, reason or _LOST_REASON)
    fence.proven = resumed >= seen.made
    fence.is_open = not fence.proven
    return fence


def _clear_stale_flags(slurm: Slurm, nodes: SharedNodes) -> list[str]:
    """Slurm leaves the maintenance flag on the nodes of a reservation that it purges, and no sweep would test them.

    Deleting another maintenance clears it. Returns the nodes.
    """
    flagged = [node for node, state in nodes().items() if "maintenance" in state.flags]
    maintenances = (each for each in slurm.reservations() if "maint" in each.flags) if flagged else ()
    inside = reservation_of(maintenances, time.time() + _FLAG_SECONDS)
    if stale := [node for node in flagged if node not in inside]:
        name = f"{FENCE_PREFIX}flags.{new_id()}"
        jobs.reserve(slurm.commands, name, stale, 60)
        time.sleep(_FLAG_SECONDS)
        delete_reservation(slurm, name)
    return stale


def recover(slurm: Slurm, nodes: SharedNodes, history: History, locks: Locks) -> tuple[list[str], list[str]]:
    """Undoes what killed sweeps have left. Returns what it has cleared away, and what it could not."""
    left = find_leftovers(slurm, history.path)
    cleared, problems = [f"job {job.id}" for job in left.jobs], []
    if left.jobs:
        with suppress(SlurmError):  # most end by themselves, maybe at this moment
            jobs.cancel(slurm.commands, [job.id for job in left.jobs])
    fenced = {fence.node: fence for fence in markers.fences(left.reservations)}
    with history.database() as database:
        saved = fences.fenced_nodes(database)
    for node in filter(locks.take, dict.fromkeys([*saved, *fenced])):
        try:
            if fence := _abandoned(slurm, nodes, history, node, fenced.get(node)):
                with suppress(Overruled):
                    fence.shut()
                fence.is_open = False
                fence.remove()
                cleared.append(f"reservation {fence.name}")
        except SlurmError as error:
            problems.append(f"{node} is still fenced: {error}")
        finally:
            locks.release(node)
    for name in sorted({each.name for each in left.reservations} - {fence.name for fence in fenced.values()}):
        try:
            delete_reservation(slurm, name)
            cleared.append(f"reservation {name}")
        except SlurmError as error:
            problems.append(f"reservation {name} is still there: {error}")
    try:
        if stale := _clear_stale_flags(slurm, nodes):
            cleared.append(f"the maintenance flag of {fold(stale)}")
    except SlurmError as error:
        problems.append(f"cannot clear a maintenance flag that has no reservation: {error}")
    ids, touched = {job.id for job in left.jobs}, {*saved, *fenced}

    def lingers(job: jobs.SweepJob) -> bool:
        # A node whose job is still completing would look busy to this sweep.
        return job.id in ids or (job.state == "completing" and job.nodes in touched)

    if cleared:
        wait_until(lambda: not any(map(lingers, jobs.sweep_jobs(slurm.commands))), _JOB_END_SECONDS)
    return cleared, problems
