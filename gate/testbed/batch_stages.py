"""Which of a profile's nodes an acceptance tests next, and with whom: alone, in pairs, and under load."""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence
from functools import partial

from gate.blame.acceptance import has_failed
from gate.blame.batch import Batch, NodeRecord, rotation
from gate.model.catalogue import BANDWIDTH
from gate.store.fleet.outcomes import suspects
from gate.testbed.batch_tests import BatchTests, Group
from gate.testbed.ladder import Wanted
from gate.testbed.protocol import MOST_PARTNERS

# Where most of a batch has met a slow node, its median is low too, so retests go by its better nodes.
_RETEST_QUANTILE = 0.75


class BatchStages:
    """own are the nodes to accept, and members the profile's others, which it may borrow."""

    def __init__(
        self, tests: BatchTests, profile: str, own: Sequence[str], members: Sequence[str], load_seconds: float
    ) -> None:
        self.tests, self.testbed, self.records, self.own = tests, tests.testbed, tests.records, own
        self._profile, self._members, self._load_seconds = profile, members, load_seconds
        self.records.update({node: NodeRecord(node, profile) for node in own})

    def batch(self, quantile: float = 0.5) -> Batch:
        return Batch(list(self.records.values()), quantile)

    def in_test(self) -> list[str]:
        return [node for node in self.own if not self.records[node].out]

    def pairable(self) -> list[str]:
        able = (node for node in self.tests.nodes if BANDWIDTH not in self.records[node].not_tested)
        return [node for node in able if self.records[node].rails]

    def borrow(self, count: int, take: bool = True) -> bool:
        """Adds idle nodes in service as partners, until it has so many."""
        with self.testbed.history.database() as database:
            unfit = {*self.records, *(row.node for row in suspects(database))}
        count -= sum(self.records[node].borrowed for node in self.tests.nodes)
        count = min(count, MOST_PARTNERS + len(self.own) - len(self.records))
        fit = [node for node in self._members if node not in unfit]
        idle = self.testbed.idle(fit)[: max(count, 0)]
        self.records.update({node: NodeRecord(node, self._profile, borrowed=True) for node in idle})
        if idle and take:
            self.tests.take()
        return bool(idle)

    def alone(self) -> None:
        """A figure that is short is measured again, and the second one counts."""
        self.tests.in_full([[node] for node in self.in_test()], lambda _: lambda *_: True)
        batch, again = self.batch(), {}
        for node in self.in_test():
            record = self.records[node]
            short = {step for step, _ in batch.open[node]}
            if steps := short - {trial.step for trial in record.trials if not trial.figures}:
                again[node], record.trials = steps, [t for t in record.trials if t.step not in steps]
        self.tests.in_full([[node] for node in again], lambda group: lambda step, _: step in again[group[0]])

    def in_pairs(self) -> None:
        def wanted(batch: Batch, pair: Group) -> Wanted:
            return lambda step, rail: any(batch.wants(node, step, rail) for node in pair)

        while own := [node for node in self.pairable() if node in self.own]:
            batch, nodes = self.batch(_RETEST_QUANTILE), self.pairable()
            if pairs := batch.next_pairs(nodes):
                self.tests.in_full(pairs, partial(wanted, batch))
            elif len(nodes) == 1 and not self.records[own[0]].met:
                if not self.borrow(1):
                    self._without_partner(own[0])
                    return
            elif not (batch.lacks_witness(nodes) and self.borrow(2)):
                break
        for record in self.records.values():
            record.retested = True

    def _without_partner(self, node: str) -> None:
        record, why = self.records[node], f"profile {self._profile} has no idle node for a partner"
        if self.testbed.rules.own_rails:
            self.tests.meet_own_rails(node)
        record.not_tested = {**dict.fromkeys(record.steps, why), **record.not_tested}

    def drop_failed(self) -> None:
        """They would only spoil their partners' figures. A borrowed node stays only where it is needed."""
        batch = self.batch()
        for record in self.records.values():
            if not record.out and has_failed(record, batch):
                record.out = "it had failed by then"
        spare = [node for node in self.tests.nodes if node not in self.own][len(self.in_test()) == 1 :]
        for node in spare:
            self.records[node].out = "it was needed no more"
        if spare and self.in_test() and self._load_seconds:
            self.tests.take()

    def under_load(self) -> None:
        """A bad result in the last round gets one more, since one alone proves nothing."""
        ends, longest, overtime = self.tests.begin_load(), 0.0, False
        for round in itertools.count(1):
            self.tests.make_time(2 * longest + 60)
            began, paired = time.monotonic(), self.pairable()
            groups = [*rotation(paired, round), *((node,) for node in self.tests.nodes if node not in paired)]
            trials = self.tests.as_load(groups) if self.in_test() else []
            longest, due = max(longest, time.monotonic() - began), time.monotonic() >= ends
            if not trials or (due and (overtime or all(trial.passed for trial in trials))):
                return
            overtime = due
