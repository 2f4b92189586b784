"""One sweep from start to end: clear up, fetch, plan, test, record."""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

from gate import actions
from gate.config.cluster import Config
from gate.config.setup import Setup
from gate.events.publisher import Publisher
from gate.fleet.collect import fetch
from gate.fleet.fabric import read_fabric
from gate.fleet.outage_markers import announce, wanted_markers
from gate.fleet.slow_paths import slow_paths
from gate.model.cluster import NodeState, Reservation
from gate.model.errors import GateError
from gate.model.job import ADMIN_COMMENT
from gate.model.nodeset import fold, unfold
from gate.model.sweep import SweepJson, SweepKind
from gate.model.text import name_order
from gate.policy import markers
from gate.policy.ownership import failed_hook, hands_off, our_reason
from gate.probes.notices import notices
from gate.remedy.reboot import follow_up
from gate.scheduler.commands import SlurmError
from gate.scheduler.library import connect
from gate.store.fleet import holds, maps, open_database, outages
from gate.store.fleet.damage import DamagedDatabase
from gate.store.fleet.drains import note_drains
from gate.store.fleet.outcomes import Conclusion
from gate.store.fleet.sweeps import slow_pairs
from gate.store.metrics import write_metrics
from gate.sweep import plan
from gate.sweep.context import ProfileContext
from gate.sweep.metrics import sweep_metrics
from gate.sweep.patrol import Patroller
from gate.sweep.plan import DRAINED, NODES, PATROL, NodeToProve, Plan, ProfilePlan, SweepRequest
from gate.sweep.verify import Verifier
from gate.testbed.fence import recover
from gate.testbed.protocol import MOST_PARTNERS, Testbed
from gate.testbed.threads import wait_until
from gate.testbed.workflow import open_testbed
from gate.testbed.workflow import require_known as require_known

_BODY_VERSION = 1
_RECEIPT_SECONDS = 86400
# For so long after a lost link, the other nodes of its switch are asked whether they lost theirs.
_OUTAGE_SECONDS = 3600
# No node can have this name.
_PATROL_LOCK = "the patrol"


class Progress:
    """Shows nothing. Any thread may call it."""

    def doing(self, what: str) -> None:
        pass

    def concluded(self, conclusion: Conclusion) -> None:
        pass


class Sweep:
    def __init__(
        self, setup: Setup, config: Config, request: SweepRequest, testbed: Testbed, progress: Progress
    ) -> None:
        self.setup, self.config, self.request, self.progress = setup, config, request, progress
        self.testbed, self.slurm, self.history = testbed, testbed.slurm, testbed.history
        self.rules = testbed.rules
        self.conclusions: dict[str, Conclusion] = {}
        self.fabric: SweepJson = {"groups": [], "slow_rails": [], "notices": [], "paths": []}
        self.night = 0
        self.events = Publisher(self.history.path, config, self.slurm, testbed.notes)

    def _concluded(self, conclusion: Conclusion) -> None:
        self.conclusions[conclusion.node] = conclusion
        self.progress.concluded(conclusion)

    def _claim(self) -> tuple[SweepKind, list[str]]:
        """The kind of sweep that can run now, and the named nodes that it has got."""
        locks, notes, kind, named = self.testbed.locks, self.testbed.notes, self.request.kind, []
        if kind == PATROL and not locks.take(_PATROL_LOCK):
            notes.append("a patrol is running already, so this sweep leaves the idle nodes to it")
            kind = DRAINED
        # A patrol keeps a node for one pair's test. In one order, so that two admins cannot block each other.
        for node in sorted(self.request.nodes):
            self.progress.doing(f"{node}: waiting for another sweep's test of it")
            if wait_until(partial(locks.take, node), MOST_PARTNERS * self.rules.job_time):
                named.append(node)
            else:
                self._concluded(Conclusion(node, "untested", "another sweep is testing it"))
        return kind, named

    def _fetch(self, kind: SweepKind, named: Sequence[str]) -> dict[str, str]:
        states = self.testbed.nodes()
        nodes = plan.nodes_to_fetch(self.config, states, kind, named)
        self.progress.doing(f"fetching the evidence of {len(nodes)} nodes")
        with open_database(self.history.path, write=True) as database:
            errors = fetch(database, self.config, self.setup, nodes)
            # What they have said may point at a switch, which only its other nodes can confirm.
            nearby = outages.worth_asking(database, time.time() - _OUTAGE_SECONDS).difference(nodes)
            others = [node for node in sorted(nearby) if node in states and not hands_off(states[node])]
            if others:
                fetch(database, self.config, self.setup, others)
        return errors

    @contextmanager
    def _sparing_the_sweep(self) -> Iterator[None]:
        """No failure in the fabric's code may keep a node from its test, or a sweep from its end."""
        try:
            yield
        except DamagedDatabase:
            raise
        except Exception as error:
            self.testbed.problems.append(f"cannot read the fabric: {error!r}")

    def _read_fabric(self) -> None:
        """Renews the map and the switches' counters."""
        if not self.config.fabric["read"]:
            return
        self.progress.doing("reading the fabric")
        nodes = [node for node, state in self.testbed.nodes().items() if not hands_off(state)]
        with self._sparing_the_sweep(), open_database(self.history.path, write=True) as database:
            outcome = read_fabric(database, self.config, self.setup, nodes)
            self.testbed.notes += [*outcome.news, *(finding.line() for finding in outcome.new)]

    def _follow_slow_paths(self) -> None:
        with self._sparing_the_sweep(), open_database(self.history.path) as database:
            if maps.last_reading(database) and (pairs := slow_pairs(database, self.history.id)):
                self._read_fabric()  # for what the counters did during the tests
                groups = self.fabric["groups"]
                self.fabric["paths"] = slow_paths(database, self.config, self.setup, pairs, groups)

    def _note_drains(self) -> dict[str, NodeState]:
        states = self.testbed.nodes()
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

    def _announce_outages(self, reservations: list[Reservation], nodes: Collection[str], now: float) -> None:
        with self._sparing_the_sweep():
            with self.history.database() as database:
                wanted = list(wanted_markers(database, self.config, nodes, now))
            with suppress(SlurmError):  # another sweep may be at it, and the next one tries again
                announce(self.slurm, reservations, wanted)

    def _plan(self, kind: SweepKind, named: Sequence[str]) -> Plan:
        profiles = self.config.profiles.values()
        self.testbed.wait_for_pings({node for profile in profiles for node in unfold(profile.nodes)})
        for state in self.testbed.nodes().values():
            actions.restore_flag(self.slurm, state)
        reservations, states, now = self.slurm.reservations(), self._note_drains(), time.time()
        refused = self.slurm.commented_nodes(ADMIN_COMMENT) if any(map(failed_hook, states.values())) else []
        refusers = {node for nodes in refused for node in unfold(nodes)}
        self._remove_receipts(reservations, now)
        self._announce_outages(reservations, states, now)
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

    def _test(self, kind: SweepKind, name: str, part: ProfilePlan) -> None:
        if not (part.drained or part.first or kind == PATROL):
            return
        context = ProfileContext(self.testbed, self.config, name, self._concluded)
        context.routine = kind != NODES
        self._verify_and_patrol(kind, context, part)
        slow = [each["rail"] for each in self.fabric["slow_rails"] if each["profile"] == name]
        self.fabric["notices"] += notices(name, context.peers, context.trials, slow)

    def _verify_and_patrol(self, kind: SweepKind, context: ProfileContext, part: ProfilePlan) -> None:
        targets, first = list(part.drained), part.first
        if kind == NODES and (len(first) + len(part.idle) < 2 or not context.profile.rdma_rails):
            # Without an idle partner there is nothing to compare, but a partner's job can queue.
            states = self.testbed.nodes()
            targets, first = targets + [NodeToProve(states[node], None) for node in first], []
        # The most recently tested are the likeliest to be healthy, and a suspect is no partner.
        partners = [
            node for node in dict.fromkeys([*part.idle[::-1], *context.members]) if node not in part.first
        ]
        Verifier(context, partners + first * (kind == NODES), self.request).run(targets)
        if not (context.profile.rdma_rails or self.config.defaults.long_checks) or not (
            first or kind == PATROL
        ):
            return
        if targets:
            self.events.publish()  # a patrol can take hours
        width = plan.width(self.rules.share, len(first) + len(part.idle), self.rules)
        patrol = Patroller(context, width, self.night)
        deadline = time.monotonic() + self.rules.budget
        # A budget of nothing switches off the patrol alone.
        for_suspects = deadline if self.rules.budget and kind != NODES else math.inf
        if first and context.profile.rdma_rails:
            patrol.examine(first, part.idle, for_suspects)
        patrol.without_partner(first, for_suspects)
        if kind == PATROL:
            patrol.patrol(part.idle if context.profile.rdma_rails else [], deadline)
            patrol.without_partner(part.idle, deadline)
        patrol.second_opinions(for_suspects)
        for key, found in patrol.conclude().items():
            self.fabric[key] += found

    def _test_all(self, planned: Plan) -> None:
        """Profiles go side by side. This thread only waits, so that a signal cannot cut a fence's step in half."""
        with ThreadPoolExecutor(len(planned.profiles) or 1) as pool:
            try:
                tests = [pool.submit(self._test, planned.kind, *item) for item in planned.profiles.items()]
                for test in tests:
                    test.result()
            except BaseException:
                self.progress.doing("giving the nodes back")
                self.testbed.stop()
                raise

    def _write_metrics(self) -> None:
        if folder := self.config.defaults.textfile_dir:
            try:
                with self.history.database() as database:
                    metrics = sweep_metrics(database, self.history.path, self.config, self.slurm)
                write_metrics(folder, "sweep", metrics)
            except OSError as error:
                self.testbed.problems.append(f"cannot write the metrics: {error}")

    def run(self) -> SweepJson:
        started = time.time()
        kind, named = self._claim()
        self.progress.doing("looking for what a killed sweep has left")
        cleared, problems = recover(self.slurm, self.testbed.nodes, self.history, self.testbed.locks)
        self.testbed.problems += problems
        follow_up(self.testbed)
        unreachable = self._fetch(kind, named)
        self._read_fabric()
        if named or kind != NODES:
            planned = self._plan(kind, named)
            self.events.publish()
            self._test_all(planned)
            self._note_drains()
            self._follow_slow_paths()
        conclusions = [self.conclusions[node] for node in sorted(self.conclusions, key=name_order)]
        summary: SweepJson = {
            **self.fabric,
            "unreachable": [{"node": node, "why": why} for node, why in unreachable.items()],
            "cleared": cleared,
            "notes": self.testbed.notes,
            "problems": self.testbed.problems,
        }
        self.history.end({"version": _BODY_VERSION, "night": self.night, **summary})
        self._write_metrics()
        self.events.publish()
        return {
            "sweep": self.history.id,
            "kind": self.request.kind,
            "seconds": round(time.time() - started, 1),
            "nodes": [each.as_json() for each in conclusions],
            **summary,
        }


def run_sweep(setup: Setup, request: SweepRequest, progress: Progress) -> SweepJson:
    config = setup.load()
    with open_testbed(setup, config, request.kind, request.nodes, progress.doing) as testbed:
        return Sweep(setup, config, request, testbed, progress).run()


def release(setup: Setup, nodes: Sequence[str]) -> None:
    """Releases all of them or none."""
    config = setup.load()
    states, rules, now = connect(config.defaults).nodes(), config.sweep_settings, time.time()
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
