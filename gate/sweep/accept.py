"""gate-sweep accept: tests new or repaired nodes in full, and leaves each as it found it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial

from gate import __version__
from gate.blame.acceptance import conclude
from gate.blame.batch import Batch, Cabling, NodeRecord
from gate.blame.peers import Peers
from gate.config.cluster import Config
from gate.config.setup import Setup
from gate.fleet.cabling import read_cabling
from gate.model.acceptance import EVERY_STEP, LOAD, SCALE, AcceptedJson, AcceptJson
from gate.model.catalogue import NCCL
from gate.model.errors import GateError
from gate.model.scale import ScaleJson
from gate.model.text import iso_time, name_order
from gate.policy.ownership import our_reason
from gate.policy.trials import Trial
from gate.probes.notices import notices
from gate.store.fleet import acceptances
from gate.store.fleet.outcomes import Conclusion
from gate.sweep.context import ProfileContext
from gate.sweep.scale import search_scale, seconds_needed
from gate.testbed.batch_stages import BatchStages
from gate.testbed.batch_tests import BatchTests, Interrupted
from gate.testbed.protocol import Testbed
from gate.testbed.workflow import by_profile

KIND = "accept"
_INTERRUPTED, _UNFINISHED = "the run was interrupted", "the run had not finished"
# A round of the search, in runs of perftest.
_RUNS_A_SCALE_ROUND = 6


class _ProfileRun:
    """The stages of an acceptance, for the nodes of one profile."""

    def __init__(self, run: Acceptance, name: str, nodes: Sequence[str]) -> None:
        self.run, self.testbed, self.own = run, run.testbed, nodes
        self.context = ProfileContext(run.testbed, run.config, name, lambda _: None, apart=set(run.nodes))
        self.tests = BatchTests(
            run.testbed, run.config, self.context.new_ladder, run.reservation, run.load_seconds
        )
        self.records = self.tests.records
        self.stages = BatchStages(self.tests, name, nodes, self.context.members, run.load_seconds)
        self.fleet = self.context.peers  # as it was before this run has added to it
        self.scale: ScaleJson | None = None
        self.finished = False

    def _at_scale(self) -> None:
        nodes = self.stages.in_test()
        whys = {
            node: self.records[node].not_tested.get(NCCL)
            for node in nodes
            if NCCL in self.records[node].steps
        }
        able = [node for node, why in whys.items() if not why]
        if len(able) > 1:
            self.tests.countdown.expect({SCALE: _RUNS_A_SCALE_ROUND * math.log2(len(able))})
            self.tests.make_time(seconds_needed(len(able)) / 4)  # few rounds last until their deadline
            self.scale = search_scale(self.tests.allocation, self.run.config, able)
            if self.testbed.stopping.is_set():
                raise Interrupted
            whys.update(dict.fromkeys(able, self.scale["stopped"]))
            whys.update({row["node"]: row["why"] for row in self.scale["untested"]})
            for loss in (loss for loss in self.scale["losses"] if loss["follows"] == "node"):
                self.records[loss["nodes"][0]].failures.append(f"in all-reduce, {loss['why']}")
        else:
            whys.update(dict.fromkeys(able, "it takes two nodes that have passed so far"))
        for node, why in whys.items():
            if why:
                self.records[node].not_tested[SCALE] = why
            elif not self.records[node].failures:
                self.records[node].passed.append(SCALE)

    def _expect(self) -> None:
        nodes, countdown = self.stages.pairable(), self.tests.countdown
        if len(nodes) > 1:
            rounds = math.ceil(len(nodes) // 2 / self.testbed.rules.max_pairs) + len(nodes) % 2
            runs = self.tests.runs(nodes[:2], lambda *_: True)
            countdown.expect({step: count * rounds for step, count in runs.items()})
            countdown.expect({SCALE: _RUNS_A_SCALE_ROUND * math.log2(len(nodes)) * (NCCL in runs)})

    def test(self) -> None:
        try:
            if len(self.own) == 1 and self.context.profile.rdma_rails:
                self.stages.borrow(1, take=False)  # now, so that a drained node is fenced only once
            self.tests.take()
            self._expect()
            self.tests.each_node(
                lambda node: self.context.note_cables(self.tests.allocation.leases[node]),
                self.stages.in_test(),
            )
            self.stages.alone()
            self.stages.in_pairs()
            self.stages.drop_failed()
            if self.run.load_seconds:
                self.stages.under_load()
                self.stages.drop_failed()
            self._at_scale()
            self.finished = True
        except Interrupted:
            pass
        except GateError as error:
            self.testbed.problems.append(
                f"the tests of profile {self.context.profile.name} broke off: {error}"
            )
        finally:
            self.tests.give_back()

    def results(self, unfinished: str | None) -> Iterator[AcceptedJson]:
        batch, unfinished = self.stages.batch(), None if self.finished else unfinished
        for record in (self.records[node] for node in self.own):
            scaled = self.scale and record.node in self.scale["tested"] and not self.scale["stopped"]
            due = record.steps + [SCALE] * (NCCL in record.steps and not scaled)
            due = (
                due + ([LOAD] if self.run.load_seconds and not record.load_rounds else [])
                if due
                else [EVERY_STEP]
            )
            why = record.out or unfinished or self.tests.apart or "no partner or rail was fit for it"
            whys = dict.fromkeys(due, why)
            if SCALE in whys:
                whys[SCALE] = record.not_tested.get(NCCL, why)
            yield conclude(record, batch, self.fleet, whys, unfinished)

    def _trials(self) -> list[Trial]:
        return [t for node in self.own for t in self.records[node].trials if t.a == node and t.figures]

    def notes(self) -> list[str]:
        """Names the marks that the fleet has lowered."""
        return [
            f"{n['step']}: {n['why']}"
            for n in notices(self.context.profile.name, self.fleet, self._trials(), ())
        ]

    def learn(self, passed: set[str]) -> None:
        """What passes is a peer of the next batch, once it is in service."""
        self.context.learn(trial for trial in self._trials() if trial.passed and passed & {*trial.nodes})


class Acceptance:
    """show gets what is being done, and the seconds that are left."""

    def __init__(
        self,
        setup: Setup,
        config: Config,
        testbed: Testbed,
        nodes: Sequence[str],
        reservation: str | None = None,
        load_seconds: float = 0,
    ) -> None:
        self.setup, self.config, self.testbed, self.nodes = setup, config, testbed, nodes
        self.reservation, self.load_seconds, self.started = reservation, load_seconds, time.time()
        profiles, strangers = by_profile(config, nodes)
        self._profiles = [_ProfileRun(self, name, members) for name, members in profiles.items()]
        self._strangers = [NodeRecord(node, None) for node in strangers]
        for record in self._strangers:
            record.doubts.append(strangers[record.node])
            record.cabling = Cabling("it is in no profile")
        self._fabric_notes: list[str] = []
        self._doing = ""

    def _read_fabric(self, since: float | None = None) -> None:
        """Before the tests and after them, since only two readings show what a switch has counted."""
        self.testbed.tell("reading the fabric")
        records = {node: run.records[node] for run in self._profiles for node in run.own}
        found, self._fabric_notes = read_cabling(
            self.testbed.history.path, self.config, self.setup, list(records), since
        )
        for node, record in records.items():
            record.cabling = found[node]

    def document(self, unfinished: str | None) -> AcceptJson:
        rows = [row for run in self._profiles for row in run.results(unfinished)]
        rows += [conclude(record, Batch([record]), Peers(), {}, None) for record in self._strangers]
        return AcceptJson(
            sweep=self.testbed.history.id or 0,
            kind="accept",
            version=__version__,
            started=iso_time(self.started),
            seconds=round(time.time() - self.started, 1),
            finished=not unfinished,
            reservation=self.reservation,
            load_seconds=self.load_seconds,
            nodes=sorted(rows, key=lambda row: name_order(row["node"])),
            scale=[run.scale for run in self._profiles if run.scale],
            notes=[*self._fabric_notes, *self.testbed.notes],
            problems=list(self.testbed.problems),
            against=None,
        )

    def _keep(self, document: AcceptJson) -> None:
        with self.testbed.history.database() as database:
            acceptances.keep(database, document)

    def _test_all(self, show: Callable[[str, float], None]) -> None:
        """Profiles go side by side. This thread stores what they have so far, with a tenth of its time at most."""
        kept, rests_until = -1, 0.0
        with ThreadPoolExecutor(len(self._profiles) or 1) as pool:
            tests = [pool.submit(run.test) for run in self._profiles]
            try:
                while not all(test.done() for test in tests):
                    for test in wait(tests, 0.5, FIRST_EXCEPTION).done:
                        test.result()
                    show(self._doing, max(run.tests.countdown.seconds_left() for run in self._profiles))
                    changes, began = sum(run.tests.changes for run in self._profiles), time.monotonic()
                    if changes != kept and began >= rests_until:
                        with suppress(GateError):  # the next try may succeed, and the last one says so
                            self._keep(self.document(_UNFINISHED))
                        kept, rests_until = changes, began + 10 * (time.monotonic() - began)
                for test in tests:
                    test.result()
            except BaseException:
                self.testbed.stop()
                raise

    def _note_outcomes(self, rows: Sequence[AcceptedJson]) -> None:
        """The patrol tests a node that has failed first. The gate's own drains are the sweep's business."""
        states = self.testbed.nodes()
        self.testbed.history.conclude(
            Conclusion(row["node"], "passed")
            if row["result"] == "passed"
            else Conclusion(row["node"], "suspect", f"it failed its acceptance: {row['why']}")
            for row in rows
            if row["result"] != "untested" and row["node"] in states and not our_reason(states[row["node"]])
        )

    def run(self, show: Callable[[str, float], None]) -> AcceptJson:
        self._read_fabric()
        began = time.time()
        tell, self.testbed.tell = self.testbed.tell, partial(setattr, self, "_doing")
        try:
            self._test_all(show)
        finally:
            self.testbed.tell = tell
        if not self.testbed.stopping.is_set():
            self._read_fabric(began)
        unfinished = None if all(run.finished for run in self._profiles) else _INTERRUPTED
        for run in self._profiles:
            self.testbed.notes += run.notes()
        document = self.document(unfinished)
        try:
            self._keep(document)
            for run in self._profiles:
                run.learn({row["node"] for row in document["nodes"] if row["result"] == "passed"})
            self._note_outcomes(document["nodes"])
            self.testbed.history.end({"version": 1})
        except GateError as error:
            self.testbed.problems.append(f"the result is not fully on record: {error}")
        return {**document, "problems": self.testbed.problems}
