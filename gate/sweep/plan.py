"""Who is tested, in what order, and who is left alone. It reads, and changes nothing."""

from __future__ import annotations

import sqlite3
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from gate.config.cluster import Config
from gate.config.sweep import SweepSettings
from gate.model.cluster import NodeState, Reservation
from gate.model.job import FENCE_PREFIX
from gate.model.reason import Reason, decode
from gate.model.text import iso_time
from gate.policy import markers
from gate.policy.ownership import HOOK_FAILURES, hands_off, our_reason
from gate.policy.proof import LIFTING_DOWN
from gate.scheduler.jobs import unfold
from gate.sweep import history, holds
from gate.sweep.blame.records import name_order
from gate.sweep.history import Conclusion, LastTest
from gate.sweep.rounds import next_round

PATROL, DRAINED, NODES = "patrol", "drained", "nodes"
_LONGEST_BACK_OFF = 86400
_NOT_NOW = frozenset(("not_responding", "maintenance", "reserved", "powering_up", "blocked"))
_BUSY_FLAGS = frozenset(("completing", "planned"))
# How soon after a hook's record Slurm drains for its failure. A controller that did not answer the hook is late.
_FAILURE_FOLLOWS = {"failed-hook": 3600, "drained": 120}
_CLOCK_SKEW = 60


class Order(NamedTuple):
    """What the admin or the timer has asked for."""

    kind: str
    nodes: Sequence[str] = ()
    gpus_were_reset: bool = False


class Subject(NamedTuple):
    """A node that has to prove itself."""

    state: NodeState
    reason: Reason | None  # None: the drain is not known to be the gate's, or there is none


class Share(NamedTuple):
    """One profile's part of a sweep."""

    drained: list[Subject]
    first: list[str]  # suspects, or the nodes that were named
    idle: list[str]  # the others, least recently tested first: the patrol, or else partners


class Plan(NamedTuple):
    kind: str
    night: int
    profiles: dict[str, Share]
    skipped: list[Conclusion]  # left alone for a cause that is worth keeping
    waiting: list[Conclusion]  # left alone for now


def not_available(state: NodeState) -> str | None:
    """For a node that may be busy, but could run the sweep's job later."""
    return (
        f"it is {state.state}" if hands_off(state) or state.drained or _NOT_NOW & set(state.flags) else None
    )


def not_idle(state: NodeState) -> str | None:
    busy = state.base != "idle" or _BUSY_FLAGS & set(state.flags)
    return f"it is {state.state}" if busy else not_available(state)


def not_empty(state: NodeState) -> str | None:
    """For a drained node. No job is planned on one, whatever flag the scheduler has left behind."""
    if not hands_off(state) and (state.base != "idle" or "completing" in state.flags):
        return "its jobs have not ended"
    return f"it is {state.state}" if hands_off(state) or _NOT_NOW & set(state.flags) else None


def not_as_planned(planned: NodeState, state: NodeState) -> str | None:
    same = state.drained and state.reason == planned.reason
    return not_empty(state) if same else "its drain has changed since the sweep began"


def reserved(reservations: Iterable[Reservation], until: float) -> dict[str, str]:
    """The nodes that are in a reservation by then. A job of another maintenance would pass the fence."""
    return {
        node: "a sweep has fenced it" if name.startswith(FENCE_PREFIX) else f"it is in reservation {name}"
        for name, nodes, start, _ in reservations
        if start <= until
        for node in unfold(nodes)
    }


def width(share: int | str, idle: int, rules: SweepSettings) -> int:
    """How many nodes in service may be in a test at one time."""
    count = share if isinstance(share, int) else int(idle * float(share.rstrip("%")) / 100)
    return max(2, min(count // 2, rules.max_pairs) * 2)


def hook_failure(state: NodeState, records: Sequence[Mapping[str, Any]], resumed: float) -> str | None:
    """The reason that the gate meant, if its journal shows that Slurm's "Prolog error" is the gate's doing."""
    if state.reason not in HOOK_FAILURES or state.since is None:
        return None
    for record in reversed(records):
        follows = -_CLOCK_SKEW <= state.since - record["time"] <= _FAILURE_FOLLOWS.get(record["action"], -1e9)
        same_hook = state.reason.lower().startswith(record["hook"])
        if follows and same_hook and record["time"] > resumed and decode(record["reason"]):
            return str(record["reason"])
    return None


def back_off(failed: history.Failures | None, said: history.Status | None, rules: SweepSettings) -> float:
    """Until when the timer leaves a node alone. A sign of a repair ends the wait."""
    if not failed:
        return 0
    if said and (
        (failed.passive and not said.failing) or (failed.boot and said.boot not in (failed.boot, None))
    ):
        return 0
    return float(failed.last + min(rules.back_off * 2 ** min(failed.times - 1, 20), _LONGEST_BACK_OFF))


class _Planner:
    def __init__(
        self,
        database: sqlite3.Connection,
        config: Config,
        reservations: list[Reservation],
        kind: str,
        now: float,
    ) -> None:
        self.database, self.config, self.kind, self.now = database, config, kind, now
        self.rules = SweepSettings(**config.sweep)
        self.reserved = reserved(reservations, now + self.rules.job_time)
        self.claimed = {claim.node for claim in markers.claims(reservations)}
        self.tested, self.doubted = history.last_tested(database), history.last_doubted(database)
        self.tried = history.last_tried(database)
        self.plan = Plan(kind, history.next_night(database), {}, [], [])

    def _may_be_ours(self, state: NodeState) -> bool:
        """Only a hint: the node's journal is read before anything is resumed."""
        if state.reason not in HOOK_FAILURES:
            return False
        resumed = max(history.resumes(self.database, state.name), default=0)
        if hook_failure(state, history.recorded_drains(self.database, state.name), resumed):
            return True
        last = self.tested.get(state.name, LastTest())
        looked_already = last.result == "failed" and last.time >= (state.since or 0)
        return state.name in self.claimed and not looked_already

    def _worth_a_test(self, state: NodeState, reason: Reason) -> bool:
        node, said = state.name, history.status(self.database, state.name, self.now)
        if why := holds.why_held(self.database, state, reason, self.rules):
            self.plan.skipped.append(Conclusion(node, "held", why))
            return False
        if said and (stuck := [each for each in said.failing if each.check not in self.rules.remedies]):
            self.plan.skipped.append(Conclusion(node, "untested", f"still fails {stuck[0].line()}"))
            return False
        failed = history.failures(self.database, node, holds.drained_since(self.database, state, reason))
        if self.kind == DRAINED and (until := back_off(failed, said, self.rules)) > self.now:
            why = f"its last test failed, so it waits until {iso_time(until)}; or: gate-sweep --nodes {node}"
            self.plan.waiting.append(Conclusion(node, "untested", why))
            return False
        return True

    def add_drained(self, state: NodeState, share: Share) -> None:
        reason = our_reason(state)
        if self.kind != NODES and not reason and not self._may_be_ours(state):
            return
        if state.base == "down":  # no waiting ends that, so the report must show it
            self.plan.skipped.append(Conclusion(state.name, "untested", f"it is DOWN; {LIFTING_DOWN}"))
        elif why := not_empty(state) or self.reserved.get(state.name):
            self.plan.waiting.append(Conclusion(state.name, "untested", why))
        elif self.kind == NODES or not reason or self._worth_a_test(state, reason):
            share.drained.append(Subject(state, reason))

    def by_age(self, nodes: list[str]) -> list[str]:
        """Of those that one sweep tested, neighbours in the list are tonight's pairs: the patrol takes its head."""

        def last_sweep(node: str) -> int:
            return self.tested.get(node, LastTest()).sweep

        ordered: list[str] = []
        for _, group in groupby(sorted(nodes, key=last_sweep), last_sweep):
            peers = list(group)
            pairs = next_round(peers, [None], [], None, self.plan.night)
            ordered += dict.fromkeys([*(node for pair in pairs for node in (pair.a, pair.b)), *peers])
        return ordered

    def is_suspect(self, node: str) -> bool:
        when, result, _ = self.tested.get(node, LastTest())
        if self.kind == PATROL:
            return result == "suspect" or self.doubted.get(node, 0) > when
        return self.doubted.get(node, 0) > when and self.tried.get(node, 0) + self.rules.back_off <= self.now

    def add(self, state: NodeState, named: Collection[str]) -> None:
        node, profile = state.name, self.config.profile_for(state.name)
        if not profile:
            if node in named or (our_reason(state) and not named):
                self.plan.skipped.append(Conclusion(node, "untested", "it is in no profile"))
            return
        share = self.plan.profiles.setdefault(profile.name, Share([], [], []))
        if state.drained:
            if node in named or not named:
                self.add_drained(state, share)
            return
        first = node in named if named else self.is_suspect(node)
        why = not_idle(state) or self.reserved.get(node)
        if why and first:
            self.plan.waiting.append(Conclusion(node, "untested", why))
        elif first or (not why and profile.rails):
            (share.first if first else share.idle).append(node)


def make_plan(
    database: sqlite3.Connection,
    config: Config,
    states: Mapping[str, NodeState],
    reservations: list[Reservation],
    kind: str,
    named: Collection[str],
    now: float,
) -> Plan:
    planner, named = _Planner(database, config, reservations, kind, now), set(named)
    for node in sorted(states, key=name_order):
        planner.add(states[node], named)
    for share in planner.plan.profiles.values():
        share.idle[:] = planner.by_age(share.idle)
    return planner.plan
