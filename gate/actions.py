"""Drains a node and moves a job on, under the promises: read before writing, and never beyond the cap."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Callable, Literal, NamedTuple

from gate.model.cluster import NodeState, Reservation
from gate.model.ledger import Account
from gate.model.nodeset import unfold
from gate.model.reason import Reason, encode
from gate.model.record import Record
from gate.model.settings import Settings
from gate.model.text import iso_time
from gate.node.programs import run, site_environment
from gate.policy import markers
from gate.policy.cap import ahead_of, cap_for, drained_by_slurm, is_live, pool_size
from gate.policy.ownership import lost_its_flag, may_drain, meant_reason, our_reason
from gate.scheduler import jobs
from gate.scheduler.commands import SlurmError
from gate.scheduler.slurm import Slurm

_TIDIED_AT_ONCE = 3
_ON_DRAIN_SECONDS = 10


class Outcome(NamedTuple):
    """
    drained    the gate has just drained the node
    held       the gate had drained it already
    taken      someone else has drained it
    free       it is in service, and no drain was asked for
    capped     the cap leaves no room
    paused     gate pause covers it
    pending    Slurm did not answer, or the node is down or rebooting
    unwritten  there was room, but the drain itself failed; it may still land
    """

    action: Literal["drained", "held", "taken", "free", "capped", "paused", "pending", "unwritten"]
    why: str | None = None
    since: float = 0  # from when the pause, or the cap, is known to hold

    @property
    def ours(self) -> bool:
        return self.action in ("drained", "held")

    @property
    def out_of_service(self) -> bool:
        return self.action in ("drained", "held", "taken")


class Drain:
    """One try to drain a node: read, attempt, tidy. All but tidy raise SlurmError."""

    def __init__(self, slurm: Slurm, node: str, settings: Settings) -> None:
        self.slurm, self.node, self.settings = slurm, node, settings
        self.members = set(unfold(settings.profile.nodes)) if settings.profile else {node}
        self.account = Account()  # a hook sets this from its ledger
        self.reservations: list[Reservation] = []
        self.nodes: dict[str, NodeState] = {}

    def read(self) -> None:
        self.reservations = self.slurm.reservations()
        self.nodes = {name: state for name, state in self.slurm.nodes().items() if name in self.members}

    @property
    def fenced(self) -> bool:
        """For a test, or for a remedy's reboot."""
        marked = (*markers.fences(self.reservations), *markers.reboots(self.reservations))
        return any(each.node == self.node for each in marked)

    @property
    def in_service(self) -> bool:
        state = self.nodes.get(self.node)
        return bool(state and not state.drained and may_drain(state) and not self.fenced)

    def _over_cap(self, check: str) -> Outcome | None:
        size = pool_size(self.nodes, self.reservations)
        ahead = ahead_of(self.node, check, self.nodes, self.reservations, time.time())
        if cap_for(self.settings.max_drained, size).has_room(ahead, check):
            return None
        same = sum(other == check for other in ahead.values())
        return Outcome(
            "capped", f"the gate has drained {same} of {size} nodes for {check}, {len(ahead)} in all"
        )

    def obstacle(self, check: str | None) -> Outcome | None:
        state = self.nodes.get(self.node)
        if not state:
            return Outcome("pending", f"Slurm has no node {self.node} in any partition")
        if our_reason(state) or meant_reason(state, self.account):
            return Outcome("held")
        for pause in markers.pauses(self.reservations):
            if pause.until > time.time() and self.node in unfold(pause.nodes):
                since = markers.made_at(pause.name, self.reservations)
                return Outcome("paused", f"paused until {iso_time(pause.until)}", since)
        if state.drained:
            return Outcome("taken", f"drained already: {state.reason}")
        if self.fenced:
            # The sweep has undrained it for a moment, and will put the first reason back.
            return Outcome("taken", "the sweep is testing it")
        if not check:
            return Outcome("free")
        return self._over_cap(check) if may_drain(state) else Outcome("pending", f"the node is {state.state}")

    def claim(self, name: str) -> None:
        """Takes a place in the queue. One left by a call that timed out is still good."""
        for claim in markers.claims(self.reservations):
            if claim.name == name and abs(time.time() - claim.made) < markers.CLAIM_SECONDS / 2:
                return
            if claim.name == name:
                self.slurm.delete_reservation(name)
        self.slurm.mark(name, self.node)
        self.read()

    def attempt(self, reason: Reason | None, before_write: Callable[[], None]) -> Outcome:
        if state := self.nodes.get(self.node):
            restore_flag(self.slurm, state)
        outcome = self.obstacle(reason.check if reason else None)
        if outcome or not reason:
            return outcome or Outcome("free")
        before_write()
        cap = cap_for(self.settings.max_drained, pool_size(self.nodes, self.reservations))
        if min(cap) < len(self.nodes):
            self.claim(markers.claim_name(reason.check, self.node))
            if outcome := self.obstacle(reason.check):
                return outcome
        try:
            self.slurm.drain(self.node, encode(reason))
        except SlurmError as error:
            return Outcome("unwritten", str(error))
        return Outcome("drained")

    def tidy(self, others: Iterable[str] = ()) -> None:
        """Removes this node's claims, the other markers that are named, and a few that have run out."""
        now, claims = time.time(), markers.claims(self.reservations)
        own = [c.name for c in claims if c.node == self.node and not drained_by_slurm(self.nodes.get(c.node))]
        spent = [c.name for c in claims if c.node in self.nodes and not is_live(c, self.nodes[c.node], now)]
        spent += [pause.name for pause in markers.pauses(self.reservations) if pause.until <= now]
        for name in dict.fromkeys([*own, *others, *spent[:_TIDIED_AT_ONCE]]):
            try:
                self.slurm.delete_reservation(name)
            except SlurmError:
                return  # another node was quicker, or the next one will do it


def restore_flag(slurm: Slurm, state: NodeState) -> None:
    """Drains a node again whose drain Slurm has cleared for a slow reboot. It stays DOWN."""
    if lost_its_flag(state):
        slurm.drain(state.name, str(state.reason))


def drain(
    slurm: Slurm,
    node: str,
    settings: Settings,
    reason: Reason | None,
    before_write: Callable[[], None] = lambda: None,
) -> Outcome:
    """Drains the node if the promises allow it. Without a reason, it only says where the node stands."""
    attempt = Drain(slurm, node, settings)
    try:
        attempt.read()
        outcome = attempt.attempt(reason, before_write)
    except SlurmError as error:
        return Outcome("pending", str(error))
    # A drain that may still land keeps its claim, and so its room under the cap.
    if outcome.action != "unwritten":
        attempt.tidy()
    return outcome


def standing(slurm: Slurm, node: str, settings: Settings) -> Outcome:
    """Where the node stands. It writes nothing, so it is safe beside another hook's drain."""
    attempt = Drain(slurm, node, settings)
    try:
        attempt.read()
    except SlurmError as error:
        return Outcome("pending", str(error))
    return attempt.obstacle(None) or Outcome("free")


def _comment(slurm: Slurm, job: str, message: str, ends: bool = False) -> None:
    """If the job ends here, the srun or salloc that waits for it prints the message too."""
    slurm.commands.start_budget()
    if ends:
        with suppress(SlurmError):
            slurm.notify(job, f"{message}. A new job will avoid that node.")
    with suppress(SlurmError):
        slurm.comment(job, message)


def tell_owner(slurm: Slurm, job: str, message: str) -> None:
    """Puts the message into the job's AdminComment, if Slurm answers."""
    slurm.commands.start_budget()
    with suppress(SlurmError):
        _comment(slurm, slurm.single_job(job), message)


def move_job_on(slurm: Slurm, job: str, message: str) -> str | None:
    """Requeues the job and tells its owner. Returns why Slurm would not requeue it, as for srun and salloc."""
    slurm.commands.start_budget(2)
    failure = None
    try:
        job = slurm.single_job(job)
    except SlurmError as error:
        return str(error)
    try:
        slurm.requeue(job)
    except SlurmError as error:
        failure = str(error)
    _comment(slurm, job, message, ends=failure is not None)
    return failure


def cancel_refused(slurm: Slurm, job: str) -> bool:
    """Cancels a job that Slurm would kill for a failed prolog. Returns whether none of it can start now.

    slurmd reports a prolog's end, which releases the job, before it kills the job for the failure.
    """
    try:
        state, config = slurm.starting_job(job), slurm.config()
        if not config.waits_for_prologs:
            return False  # the job's launch may already be on this node, and only a failure stops that
        flags = config.words("PrologFlags")
        # A heterogeneous job's components can differ in whether they may be requeued.
        may_be_requeued = state.requeue or "ForceRequeueOnFail" in flags or "+" in state.name
        if state.batch and (may_be_requeued or "DeferBatch" not in flags):
            return False
        if state.in_prolog:
            # With all its components. scancel does not know an array's task by its own id.
            jobs.cancel(slurm.commands, [state.name.partition("+")[0]])
            state = slurm.starting_job(job)  # scancel exits 0 even if it has cancelled nothing
    except SlurmError:
        return False
    return state.completing


def tell_site(settings: Settings, record: Record) -> list[str]:
    """Hands a drain's record to on_drain, if the config has one. Returns what went wrong."""
    if not settings.on_drain:
        return []
    node, document = record["node"], json.dumps({"schema": 1, **record})
    result = run(settings.on_drain, _ON_DRAIN_SECONDS, site_environment(node), document)
    words = result.errors.strip()[-200:] or f"exit status {result.status}"
    return [] if result.status == 0 else [f"on_drain failed for {node}: {words}"]
