"""One sweep from start to end: clear up, fetch, plan, test, record."""

from __future__ import annotations

import math
import os
import resource
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from typing import Any

from gate import actions
from gate.config.cluster import Config
from gate.config.setup import Setup
from gate.config.sweep import SweepSettings
from gate.fleet.collect import fetch
from gate.model.catalogue import WINDOW, checks_reading
from gate.model.cluster import NodeState, Reservation
from gate.model.errors import GateError
from gate.model.job import ADMIN_COMMENT
from gate.policy import markers
from gate.policy.cap import cap_for, held_nodes, pool_size
from gate.policy.ownership import failed_hook, hands_off, in_slurms_words, our_reason
from gate.scheduler.commands import SlurmError
from gate.scheduler.jobs import fold, unfold
from gate.scheduler.library import connect
from gate.store.fleet import holds, open_database
from gate.store.fleet.drains import note_drains
from gate.store.fleet.outcomes import Conclusion
from gate.store.fleet.sweeps import History
from gate.store.metrics import write_metrics
from gate.sweep import plan
from gate.sweep.bench import MOST_PARTNERS, Bench
from gate.sweep.blame.records import name_order
from gate.sweep.fence import recover
from gate.sweep.locks import Locks
from gate.sweep.metrics import sweep_metrics
from gate.sweep.patrol import Patrol
from gate.sweep.plan import DRAINED, NODES, PATROL, Order, Plan, Share, Subject
from gate.sweep.team import Team
from gate.sweep.threads import wait_until
from gate.sweep.verify import Verification

_BODY_VERSION = 1
_RECEIPT_SECONDS = 86400
# No node can have this name.
_PATROL_LOCK = "the patrol"


class Progress:
    """Shows nothing. Any thread may call it."""

    def doing(self, what: str) -> None:
        pass

    def concluded(self, conclusion: Conclusion) -> None:
        pass


def require_known(nodes: Sequence[str], states: Mapping[str, NodeState]) -> None:
    if unknown := [node for node in nodes if node not in states]:
        raise GateError(f"Slurm has no node {fold(unknown)} in any partition")


class _Sweep:
    def __init__(self, setup: Setup, config: Config, order: Order, locks: Locks, progress: Progress) -> None:
        self.setup, self.config, self.order, self.progress = setup, config, order, progress
        self.rules, self.slurm = SweepSettings(**config.sweep), connect(config.defaults, dict(setup.given))
        require_known(order.nodes, self.slurm.nodes())
        self.history = History(config.database(setup.state_dir), order.kind)
        self.bench = Bench(self.slurm, self.rules, self.history, locks, progress.doing)
        self.conclusions: dict[str, Conclusion] = {}
        self.fabric: dict[str, list[dict[str, Any]]] = {"groups": [], "slow_rails": []}
        self.notes: list[str] = []
        self.night = 0

    def _concluded(self, conclusion: Conclusion) -> None:
        self.conclusions[conclusion.node] = conclusion
        self.progress.concluded(conclusion)

    def _claim(self) -> tuple[str, list[str]]:
        """The kind of sweep that can run now, and the named nodes that it has got."""
        locks, kind, named = self.bench.locks, self.order.kind, []
        if kind == PATROL and not locks.take(_PATROL_LOCK):
            self.notes.append("a patrol is running already, so this sweep leaves the idle nodes to it")
            kind = DRAINED
        # A patrol keeps a node for one pair's test. In one order, so that two admins cannot block each other.
        for node in sorted(self.order.nodes):
            self.progress.doing(f"{node}: waiting for another sweep's test of it")
            if wait_until(partial(locks.take, node), MOST_PARTNERS * self.rules.job_time):
                named.append(node)
            else:
                self._concluded(Conclusion(node, "untested", "another sweep is testing it"))
        return kind, named

    def _at_the_cap(self, states: Mapping[str, NodeState]) -> set[str]:
        """The nodes of the profiles in which the cap may have put a job's errors off."""
        found: set[str] = set()
        for profile in self.config.profiles.values():
            members = {node: states[node] for node in unfold(profile.nodes) if node in states}
            if held := held_nodes(members, []):
                cap = cap_for(
                    self.config.settings_for(next(iter(members))).max_drained, pool_size(members, [])
                )
                if any(
                    not cap.has_room(held, check)
                    for check in checks_reading(WINDOW)
                    if check in held.values()
                ):
                    found.update(members)
        return found

    def _fetch(self, kind: str, named: Sequence[str]) -> dict[str, str]:
        def wanted(state: NodeState) -> bool:
            concerned = our_reason(state) or in_slurms_words(state) or state.name in capped
            chosen = state.name in named if kind == NODES else kind == PATROL or concerned
            return bool(chosen and self.config.profile_for(state.name) and not hands_off(state))

        states = self.bench.nodes()
        capped = self._at_the_cap(states)
        nodes = [node for node, state in states.items() if wanted(state)]
        self.progress.doing(f"fetching the evidence of {len(nodes)} nodes")
        with open_database(self.history.path, write=True) as database:
            return fetch(database, self.config, self.setup, nodes)

    def _note_drains(self) -> dict[str, NodeState]:
        states = self.bench.nodes()
        with self.history.database() as database:
            note_drains(database, states, time.time())
            holds.release_resumed(database, states, time.time())
        return states

    def _remove_receipts(self, reservations: list[Reservation], now: float) -> None:
        """Those that no hook has come back for, as on a node that has lost its ledger."""
        for receipt in markers.receipts(reservations):
            if abs(now - receipt.made) > _RECEIPT_SECONDS:
                with suppress(SlurmError):
                    self.slurm.delete_reservation(receipt.name)

    def _plan(self, kind: str, named: Sequence[str]) -> Plan:
        self.bench.wait_for_pings(
            {node for profile in self.config.profiles.values() for node in unfold(profile.nodes)}
        )
        for state in self.bench.nodes().values():
            actions.restore_flag(self.slurm, state)
        reservations, states, now = self.slurm.reservations(), self._note_drains(), time.time()
        refused = self.slurm.commented_nodes(ADMIN_COMMENT) if any(map(failed_hook, states.values())) else []
        refusers = {node for nodes in refused for node in unfold(nodes)}
        self._remove_receipts(reservations, now)
        with self.history.database() as database:
            planned = plan.make_plan(database, self.config, states, reservations, kind, named, now, refusers)
            for node, result, why, _ in planned.skipped:
                if result == "held":
                    holds.hold(database, node, str(why), now)
        self.night = planned.night
        self.history.note_skipped(planned.skipped, planned.obstacles)
        for conclusion in (*planned.skipped, *planned.waiting):
            self._concluded(conclusion)
        return planned

    def _test(self, kind: str, name: str, share: Share) -> None:
        if not (share.drained or share.first or kind == PATROL):
            return
        team, first = Team(self.bench, self.config, name, self._concluded), share.first
        subjects = list(share.drained)
        if kind == NODES and (len(first) + len(share.idle) < 2 or not team.profile.rails):
            # Without an idle partner there is nothing to compare, but a partner's job can queue.
            states = self.bench.nodes()
            subjects, first = subjects + [Subject(states[node], None) for node in first], []
        # The most recently tested are the likeliest to be healthy, and a suspect is no partner.
        partners = [
            node for node in dict.fromkeys([*share.idle[::-1], *team.members]) if node not in share.first
        ]
        Verification(team, partners + first * (kind == NODES), self.order).run(subjects)
        if not team.profile.rails or not (first or kind == PATROL):
            return
        width = plan.width(self.rules.share, len(first) + len(share.idle), self.rules)
        patrol = Patrol(team, width, self.night)
        deadline = time.monotonic() + self.rules.budget
        if first:
            # A budget of nothing switches off the patrol alone.
            patrol.examine(first, share.idle, deadline if self.rules.budget and kind != NODES else math.inf)
        if kind == PATROL:
            patrol.patrol(share.idle, deadline)
        for subject, found in patrol.conclude().items():
            self.fabric[subject] += found

    def _test_all(self, planned: Plan) -> None:
        """Profiles go side by side. This thread only waits, so that a signal cannot cut a fence's step in half."""
        with ThreadPoolExecutor(len(planned.profiles) or 1) as pool:
            try:
                for test in [
                    pool.submit(self._test, planned.kind, *item) for item in planned.profiles.items()
                ]:
                    test.result()
            except BaseException:
                self.progress.doing("giving the nodes back")
                self.bench.stop()
                raise

    def _write_metrics(self) -> None:
        if folder := self.config.defaults.textfile_dir:
            try:
                with self.history.database() as database:
                    write_metrics(
                        folder, "sweep", sweep_metrics(database, self.history.path, self.config, self.slurm)
                    )
            except OSError as error:
                self.bench.problems.append(f"cannot write the metrics: {error}")

    def run(self) -> dict[str, Any]:
        started = time.time()
        kind, named = self._claim()
        self.progress.doing("looking for what a killed sweep has left")
        cleared, problems = recover(self.slurm, self.bench.nodes, self.history, self.bench.locks)
        self.bench.problems += problems
        unreachable = self._fetch(kind, named)
        if named or kind != NODES:
            self._test_all(self._plan(kind, named))
            self._note_drains()
        conclusions = [self.conclusions[node] for node in sorted(self.conclusions, key=name_order)]
        summary = {
            **self.fabric,
            "unreachable": [{"node": node, "why": why} for node, why in unreachable.items()],
            "cleared": cleared,
            "notes": self.notes + self.bench.notes,
            "problems": self.bench.problems,
        }
        self.history.end({"version": _BODY_VERSION, "night": self.night, **summary})
        self._write_metrics()
        return {
            "sweep": self.history.id,
            "kind": self.order.kind,
            "seconds": round(time.time() - started, 1),
            "nodes": [{"node": node, "result": result, "why": why} for node, result, why, _ in conclusions],
            **summary,
        }


def sweep(setup: Setup, order: Order, progress: Progress) -> dict[str, Any]:
    config = setup.load()
    if os.geteuid():
        raise GateError("a sweep takes root: only root's job passes the prolog of a drained node")
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # each node in a test takes several descriptors
    with closing(Locks(config.database(setup.state_dir))) as locks:
        return _Sweep(setup, config, order, locks, progress).run()


def release(setup: Setup, nodes: Sequence[str]) -> None:
    """Releases all of them or none."""
    config = setup.load()
    states, rules, now = connect(config.defaults).nodes(), SweepSettings(**config.sweep), time.time()
    require_known(nodes, states)
    with open_database(config.database(setup.state_dir), write=True) as database:
        note_drains(database, states, now)
        with database:
            for node in nodes:
                reason = our_reason(states[node])
                # No sweep may have seen this drain yet.
                if reason and (why := holds.why_held(database, states[node], reason, rules)):
                    holds.hold(database, node, why, now)
            if free := [node for node in nodes if not holds.release(database, node, now)]:
                raise GateError(f"{fold(free)} is not held")
