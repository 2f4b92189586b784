"""Who is tested, in what order, and who is left alone. It reads, and changes nothing."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from typing import Final, NamedTuple

from gate.blame.rounds import next_round
from gate.config.cluster import Config
from gate.model.catalogue import WINDOW, checks_reading
from gate.model.cluster import NodeState, Reservation
from gate.model.job import FENCE_PREFIX
from gate.model.reason import Reason, without_additions
from gate.model.sweep import SweepKind, SweepSettings
from gate.model.text import iso_time, name_order
from gate.policy import markers
from gate.policy.ownership import (
    failed_hook,
    hands_off,
    hook_failure,
    in_slurms_words,
    is_rebooting,
    our_reason,
    reason_replaced,
)
from gate.policy.proof import LIFTING_DOWN
from gate.remedy.outlook import FleetRemedies
from gate.store.fleet import Database, cables, drains, holds, outages, outcomes
from gate.store.fleet.nodes import Status, status
from gate.store.fleet.outcomes import Conclusion, Failures, LastTest
from gate.store.fleet.records import last_doubted, recorded_drains
from gate.store.fleet.sweeps import next_night
from gate.sweep.metrics import profile_caps
from gate.testbed.availability import in_reservation, not_empty, not_idle, reservation_of

PATROL: Final = "patrol"
DRAINED: Final = "drained"
NODES: Final = "nodes"
_LONGEST_BACK_OFF = 86400
# After the end of one of our drains, a "Prolog error" within this time is worth asking the node about.
_REPEAT_SECONDS = 3600


class SweepRequest(NamedTuple):
    """What the admin or the timer has asked for."""

    kind: SweepKind
    nodes: Sequence[str] = ()
    gpus_were_reset: bool = False


class NodeToProve(NamedTuple):
    state: NodeState
    reason: Reason | None  # None: the drain is not known to be the gate's, or there is none


class ProfilePlan(NamedTuple):
    """Which of one profile's nodes a sweep tests."""

    drained: list[NodeToProve]
    first: list[str]  # suspects, or the nodes that were named
    idle: list[str]  # the others, least recently tested first: the patrol, or else partners


class Plan(NamedTuple):
    kind: SweepKind
    night: int
    profiles: dict[str, ProfilePlan]
    skipped: list[Conclusion]  # left alone for a cause that is worth keeping
    waiting: list[Conclusion]  # left alone for now
    obstacles: Collection[str] = ()  # those of the skipped that the site keeps from being tested


def site_obstacle(state: NodeState, reservation: str | None) -> str | None:
    """What keeps the sweep off a drained node until a person acts, and how to lift that.

    reservation is the name of the one that the node is in.
    """
    if state.base == "down":
        return f"it is DOWN; {LIFTING_DOWN}"
    if "invalid_reg" in state.flags:
        return f"Slurm refuses its slurmd ({state.reason}); repair the node, and restart slurmd"
    if {"powered_down", "powering_down"} & set(state.flags):
        return (
            f"power saving has switched it off; run scontrol update nodename={state.name} state=power_up,"
            " and set SuspendExcStates=DRAIN or SuspendExcNodes in slurm.conf"
        )
    if reservation and not reservation.startswith(FENCE_PREFIX):
        return f"{in_reservation(reservation)}; take it out, or wait for the reservation's end"
    return None


def width(share: int | str, idle: int, rules: SweepSettings) -> int:
    """How many nodes in service may be in a test at one time."""
    count = share if isinstance(share, int) else int(idle * float(share.rstrip("%")) / 100)
    return max(2, min(count // 2, rules.max_pairs) * 2)


def back_off(failed: Failures | None, said: Status | None, rules: SweepSettings) -> float:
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
        database: Database,
        config: Config,
        reservations: list[Reservation],
        kind: SweepKind,
        now: float,
        refusers: Collection[str],
        remedies: FleetRemedies,
    ) -> None:
        self.refusers, self.obstacles = refusers, set[str]()
        self.database, self.config, self.kind, self.now = database, config, kind, now
        self.rules = config.sweep_settings
        self.reservation_of = reservation_of(reservations, now + self.rules.job_time)
        self.claimed = {claim.node for claim in markers.claims(reservations)}
        self.tested, self.doubted = outcomes.last_tested(database, now), last_doubted(database, now)
        self.tried = outcomes.last_tried(database, now)
        self.leaf_of = next(iter(cables.leaves(database).values()), {})
        self.remedies = remedies
        self.plan = Plan(kind, next_night(database), {}, [], [], self.obstacles)

    def _worth_asking(self, state: NodeState) -> bool:
        """Whether the node itself may know that the drain is the gate's."""
        node, seen = state.name, drains.last_seen(self.database, state.name)
        if seen == without_additions(state.reason):
            return False
        if failed_hook(state) and node in self.claimed:
            return True
        if drains.fetched_account(self.database, node):
            return False
        if reason_replaced(state):
            return seen is None
        ended = drains.last_end(self.database, node)
        lately = ended is not None and (state.since or 0) - ended < _REPEAT_SECONDS
        return failed_hook(state) == "prolog" and (lately or node in self.refusers)

    def _may_be_ours(self, state: NodeState) -> bool:
        """Only a hint: the node is asked before anything is resumed."""
        if not in_slurms_words(state):
            return False
        resumed = max(outcomes.resumes(self.database, state.name, now=self.now), default=0)
        return bool(
            drains.gates_reason(self.database, state)
            or hook_failure(state, recorded_drains(self.database, state.name), resumed)
            or self._worth_asking(state)
        )

    def _worth_a_test(self, state: NodeState, reason: Reason) -> bool:
        node, said = state.name, status(self.database, state.name, self.now)
        if why := holds.why_held(self.database, state, reason, self.rules, self.now):
            self.plan.skipped.append(Conclusion(node, "held", why))
            return False
        if self.remedies.outlook(self.database, state, reason).urgent:
            return True
        if said and (stuck := [each for each in said.failing if each.check not in self.rules.remedies]):
            self.plan.skipped.append(Conclusion(node, "untested", f"still fails {stuck[0].line()}"))
            return False
        since = holds.drained_since(self.database, state, reason, self.now)
        # A test that failed while a switch was out says nothing about the node.
        failed = outcomes.failures(
            self.database, node, max(since, outages.last_end(self.database, node)), self.now
        )
        if self.kind == DRAINED and (until := back_off(failed, said, self.rules)) > self.now:
            why = f"its last test failed, so it waits until {iso_time(until)}; or: gate-sweep --nodes {node}"
            self.plan.waiting.append(Conclusion(node, "untested", why))
            return False
        return True

    def add_drained(self, state: NodeState, part: ProfilePlan) -> None:
        reason = our_reason(state)
        if self.kind != NODES and not reason and not self._may_be_ours(state):
            return
        if is_rebooting(state):
            self.plan.waiting.append(Conclusion(state.name, "untested", "it is rebooting"))
        elif why := site_obstacle(state, self.reservation_of.get(state.name)):
            self.plan.skipped.append(Conclusion(state.name, "untested", why))
            self.obstacles.add(state.name)
        elif why := not_empty(state) or in_reservation(self.reservation_of.get(state.name)):
            self.plan.waiting.append(Conclusion(state.name, "untested", why))
        elif self.kind == NODES or not reason or self._worth_a_test(state, reason):
            part.drained.append(NodeToProve(state, reason))

    def by_age(self, nodes: list[str]) -> list[str]:
        """Of those that one sweep tested, neighbours in the list are tonight's pairs: the patrol takes its head."""

        def last_sweep(node: str) -> int:
            return self.tested.get(node, LastTest()).sweep

        ordered: list[str] = []
        for _, group in groupby(sorted(nodes, key=last_sweep), last_sweep):
            peers = list(group)
            pairs = next_round(peers, [None], [], None, self.plan.night, {None: self.leaf_of})
            ordered += dict.fromkeys([*(node for pair in pairs for node in (pair.a, pair.b)), *peers])
        return ordered

    def is_suspect(self, node: str) -> bool:
        when, result, _ = self.tested.get(node, LastTest())
        if self.kind == PATROL:
            # A node that the last patrol drained is in service without a proof, as after a controller's crash.
            return result in ("suspect", "drained") or self.doubted.get(node, 0) > when
        return self.doubted.get(node, 0) > when and self.tried.get(node, 0) + self.rules.back_off <= self.now

    def add(self, state: NodeState, named: Collection[str]) -> None:
        node, profile = state.name, self.config.profile_for(state.name)
        if not profile:
            if node in named or (our_reason(state) and not named):
                self.plan.skipped.append(Conclusion(node, "untested", "it is in no profile"))
            return
        part = self.plan.profiles.setdefault(profile.name, ProfilePlan([], [], []))
        if state.drained:
            if node in named or not named:
                self.add_drained(state, part)
            return
        first = node in named if named else self.is_suspect(node)
        why = not_idle(state) or in_reservation(self.reservation_of.get(node))
        if why and first:
            self.plan.waiting.append(Conclusion(node, "untested", why))
        elif first or (not why and (profile.rdma_rails or self.config.settings_for(node).long_checks)):
            (part.first if first else part.idle).append(node)


def _at_the_cap(config: Config, states: Mapping[str, NodeState]) -> set[str]:
    """The nodes of the profiles in which the cap may have put off a job's errors, or a fault for on_event."""
    of_jobs = set(checks_reading(WINDOW))
    return {
        node
        for _, members, checks, cap in profile_caps(config, [], states)
        if not all(
            cap.has_room(checks, each) for each in {*checks.values()} if config.on_event or each in of_jobs
        )
        for node in members
    }


def nodes_to_fetch(
    config: Config, states: Mapping[str, NodeState], kind: SweepKind, named: Collection[str]
) -> list[str]:
    """The nodes whose evidence the plan and the events rest on."""
    capped = _at_the_cap(config, states)

    def wanted(state: NodeState) -> bool:
        concerned = our_reason(state) or in_slurms_words(state) or state.name in capped
        chosen = state.name in named if kind == NODES else kind == PATROL or concerned
        return bool(chosen and config.profile_for(state.name) and not hands_off(state))

    return [node for node, state in states.items() if wanted(state)]


def make_plan(
    database: Database,
    config: Config,
    states: Mapping[str, NodeState],
    reservations: list[Reservation],
    kind: SweepKind,
    named: Collection[str],
    now: float,
    refusers: Collection[str] = (),
) -> Plan:
    """refusers are the nodes of the jobs that Slurm still knows a prolog of ours to have refused."""
    remedies = FleetRemedies(config, states, reservations, now)
    planner, named = _Planner(database, config, reservations, kind, now, refusers, remedies), set(named)
    for node in sorted(states, key=name_order):
        planner.add(states[node], named)
    for part in planner.plan.profiles.values():
        part.idle[:] = planner.by_age(part.idle)
    return planner.plan
