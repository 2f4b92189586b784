"""Keeps one profile's nodes through an acceptance, and runs rounds of ladders on them side by side."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

from gate.blame.batch import NodeRecord
from gate.config.cluster import Config
from gate.model.errors import GateError
from gate.policy.trials import Trial
from gate.testbed import own_rails
from gate.testbed.allocation import Allocation, allocate
from gate.testbed.countdown import Countdown
from gate.testbed.full_ladder import FullLadder, lacks
from gate.testbed.ladder import LadderRun, Wanted
from gate.testbed.protocol import MOST_PARTNERS, Lease, Testbed, Unavailable
from gate.testbed.threads import each
from gate.testbed.watch import NodeWatch

Group = Sequence[str]
# Half of Slurm's default MaxStepCount, which hours of load on many nodes would reach.
_MOST_STEPS = 20_000


class Interrupted(Exception):
    """The testbed was stopped."""


class BatchTests:
    """Writes all that it sees into the records. A node that is out is tested no further."""

    allocation: Allocation

    def __init__(
        self,
        testbed: Testbed,
        config: Config,
        new_ladder: Callable[..., LadderRun],
        reservation: str | None,
        load_seconds: float,
    ) -> None:
        self.testbed, self.config, self.reservation = testbed, config, reservation
        self.records: dict[str, NodeRecord] = {}
        self.countdown, self.changes = Countdown(load_seconds), 0
        self._new_ladder, self._load_ends = new_ladder, time.monotonic() + load_seconds
        self._watches: dict[str, NodeWatch] = {}
        self._stack, self._taken = ExitStack(), 0.0

    @property
    def nodes(self) -> list[str]:
        return [node for node, record in self.records.items() if not record.out]

    def each_node(self, work: Callable[[str], object], nodes: Sequence[str]) -> None:
        """A node whose job has ended has failed, unless Slurm explains that, or it has ended for all."""

        def attempt(node: str) -> GateError | None:
            try:
                work(node)
            except GateError as error:
                return error
            return None

        errors = each(attempt, nodes, 2 * self.testbed.rules.max_pairs)
        self.changes += 1
        if self.testbed.stopping.is_set():
            raise Interrupted
        for record, error in zip((self.records[node] for node in nodes), errors):
            if error:
                own = None in errors and bool(record.trials) and not isinstance(error, Unavailable)
                (record.failures if own else record.doubts).append(str(error))
                record.out = str(error)

    def _arrive(self, node: str) -> None:
        record, lease = self.records[node], self.allocation.leases.get(node)
        if node in self.allocation.found:
            record.state = record.state or self.allocation.found[node].state
        if not lease:
            raise Unavailable(self.allocation.missing[node])
        if node not in self._watches:
            self._watches[node] = NodeWatch(self.testbed, self.config.settings_for(node), record, lease)
            self._watches[node].begin(lease)
            steps = lacks(lease, self.testbed.rules)
            record.steps = list(steps)
            record.not_tested.update({step: why for step, why in steps.items() if why})

    def take(self, seconds: float = 0) -> None:
        """Takes all the nodes anew, for the load, the usual tests and so many seconds more."""
        nodes = self.nodes
        self.testbed.tell("taking the nodes")
        seconds += MOST_PARTNERS * self.testbed.rules.job_time + max(self._load_ends - time.monotonic(), 0)
        long_checks = (
            self.config.settings_for(node).long_checks for node in nodes if node not in self._watches
        )
        seconds += max((2 * sum(check["deadline"] for check in own) for own in long_checks), default=0)
        with ExitStack() as meanwhile:
            kept = [node for node in nodes if self._taken and node in self.allocation.leases]
            bridge = (
                self.testbed.reserve(meanwhile, kept) if kept else None
            )  # or a waiting job would get them
            self.give_back()
            if self._taken and all(each.name != self.reservation for each in self.testbed.reservations()):
                self.reservation = None  # it has run out
            self.allocation = self._stack.enter_context(
                allocate(self.testbed, nodes, self.reservation, seconds, bridge)
            )
        self._taken = time.monotonic()
        self.testbed.tell("passive checks and versions")
        self.each_node(self._arrive, nodes)

    def make_time(self, seconds: float) -> None:
        """Starts a new job if this one could end within so long, unless it is all but new itself."""
        left, used = self.allocation.seconds_left(), time.monotonic() - self._taken
        if self.nodes and ((left < seconds and used > left / 10) or self.allocation.steps > _MOST_STEPS):
            self.take(seconds)

    @property
    def apart(self) -> str | None:
        """Why no step can span two nodes."""
        return (
            f"the nodes cannot have one job: {self.allocation.apart}"
            if self._taken and self.allocation.apart
            else None
        )

    def give_back(self) -> None:
        self._stack.close()

    def begin_load(self) -> float:
        self._load_ends = self.countdown.begin_load()
        return self._load_ends

    def _keep(self, trials: Sequence[Trial]) -> None:
        self.testbed.history.add_trials(trials)
        for trial in trials:
            if version := trial.body.get("nccl"):
                self._watches[trial.a].note_version("NCCL", str(version))
            for node in trial.nodes:
                self.records[node].trials.append(trial._replace(body={}))
        self.changes += 1

    def _ladder(self, group: Group, width: int, keep: Callable[[Sequence[Trial]], None]) -> FullLadder:
        usual = self._new_ladder(*(self.allocation.leases[node] for node in group))
        return FullLadder(usual, keep, partial(self.countdown.ran, width))

    def runs(self, group: Group, wanted: Wanted) -> Counter[str]:
        return self._ladder(group, 1, self._keep).runs(wanted)

    def _round(self, groups: Sequence[Group], test: Callable[[Group], None], loaded: bool) -> list[Trial]:
        """Afterwards it reads every node again, and returns those readings."""
        broken: dict[str, GateError] = {}
        readings = []

        def play(group: Group) -> None:
            try:
                with ExitStack() as stack:
                    for node in group if loaded else ():
                        stack.enter_context(self._watches[node].under_load(self.allocation.leases[node]))
                    test(group)
            except GateError as error:
                broken.update(dict.fromkeys(group, error))

        each(play, groups, self.testbed.rules.max_pairs)
        self.each_node(
            lambda node: readings.append(self._watches[node].check(self.allocation.leases[node])), self.nodes
        )
        for group in groups:
            if group[0] in broken and not any(self.records[node].out for node in group):
                for node in group:
                    self.records[node].doubts.append(f"a test broke off: {broken[node]}")
            elif group[0] in broken:  # the one that is left has yet to have a partner
                for node in group:
                    self.records[node].met = [other for other in self.records[node].met if other not in group]
        return readings

    def in_full(self, groups: Sequence[Group], wanted: Callable[[Group], Wanted]) -> None:
        """One round of single nodes, or of pairs."""
        if not groups:
            return
        runs: Counter[str] = Counter()
        for group in groups:
            runs |= self.runs(group, wanted(group))
        waves = -(-len(groups) // self.testbed.rules.max_pairs)
        runs = Counter({step: count * waves for step, count in runs.items()})
        self.countdown.expect(runs)
        self.make_time(2 * self.countdown.seconds_of(runs))
        groups = [group for group in groups if not any(self.records[node].out for node in group)]
        for a, b in (group for group in groups if len(group) == 2):
            self.records[a].met.append(b)
            self.records[b].met.append(a)
        width = max(len(groups) // waves, 1)

        def test(group: Group) -> None:
            self._ladder(group, width, self._keep).in_full(wanted(group))

        self.testbed.history.add_trials(self._round(groups, test, loaded=all(len(g) == 1 for g in groups)))

    def as_load(self, groups: Sequence[Group]) -> list[Trial]:
        """One round of load. Only its bad trials go into the database, since it may be one of hundreds."""
        trials: dict[str, list[Trial]] = {node: [] for group in groups for node in group}

        def keep(measured: Sequence[Trial]) -> None:
            self.testbed.history.add_trials(trial for trial in measured if not trial.passed)
            for trial in measured:
                for node in trial.nodes:
                    trials[node].append(trial._replace(body={}))

        def test(group: Group) -> None:
            each(lambda node: self._ladder([node], 1, keep).as_load(), group)
            if len(group) > 1:
                self._ladder(group, 1, keep).as_load()

        readings = self._round(groups, test, loaded=True)
        self.testbed.history.add_trials(each for each in readings if self.records[each.a].out)
        for node in filter(trials.get, trials):
            self.records[node].note_load(trials[node])
        return [trial for own in trials.values() for trial in own]

    def _meet_own_rails(self, node: str) -> None:
        lease: Lease = self.allocation.leases[node]
        for rail in lease.reading.rails:
            for other in own_rails.counterparts(lease.reading, rail)[:1]:
                trials = own_rails.run(self._new_ladder, lease, rail, other)
                if not any(trial.figures for trial in trials):
                    return  # the fabric keeps the rails apart
                self.records[node].trials += [t._replace(b=f"its own rail {other}", body={}) for t in trials]

    def meet_own_rails(self, node: str) -> None:
        """For a node that can have no partner."""
        self.each_node(self._meet_own_rails, [node])
