"""Tests nodes that are in service, a round at a time, and drains those that the figures convict."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Literal

from gate.blame import Accusation, Assessment, Group, Measurement, assess
from gate.blame.opinions import higher_doubts, mates_first, next_opinions
from gate.blame.patrol import by_node, lowered_marks, rail_results, shared_leaf, usual_figure
from gate.blame.rounds import Pairing, next_round
from gate.model.catalogue import BANDWIDTH
from gate.model.errors import GateError
from gate.model.finding import Finding
from gate.model.sweep import FabricJson, NodeResult
from gate.policy import proof
from gate.policy.proof import Case
from gate.policy.trials import Figure, Trial, gpu_failures
from gate.probes.notices import steps_without_result
from gate.store.fleet.outcomes import Conclusion, RailVerdict
from gate.sweep.blamed import drain_blamed, run_long_checks
from gate.sweep.context import ProfileContext
from gate.testbed import ladder
from gate.testbed.protocol import Lease, Unavailable
from gate.testbed.remote import AgentError
from gate.testbed.threads import each

CHECK = "link.bandwidth"
# Partners that are drawn in to decide about suspects; blame needs about seven nodes.
_MOST_WITNESSES = 16
_MOST_OPINIONS = 4
_RETEST_SHARE = 0.2


class Patroller:
    def __init__(self, context: ProfileContext, width: int, seed: int) -> None:
        self.context, self.testbed, self.width, self.seed = context, context.testbed, width, seed
        self.rails: list[str | None] = [rail.rail for rail in context.profile.rdma_rails]
        self.admitted: dict[str, None] = {}
        self.measurements: list[Measurement] = []
        self.marks: dict[str | None, float] = {}
        self.trials: dict[str, list[Trial]] = defaultdict(list)  # by node
        self.dropped: dict[str, Conclusion] = {}
        self._strikes: Counter[str] = Counter()
        self._last_seen: dict[str, float] = {}
        self._findings: dict[tuple[str, str | None], Finding] = {}  # each rail's, should it be blamed
        self._boots: dict[str, str | None] = {}
        self._met: dict[tuple[str, str], int] = {}  # by node and fault: how many trials the node had by then
        self._may_reserve = False
        self._rail_figures: dict[str, Figure] = {}  # each rail's place and mark
        self._blind: dict[str, list[str]] = {}  # by node
        self._examined: set[str] = set()
        # Who has had the site's long checks, and has failed one.
        self._long: dict[str, Conclusion | None] = {}
        self._first_trial = len(context.trials)
        self._earlier_failures = [trial for trial in context.trials if trial.failing_gpus]

    def _is_over(self, deadline: float) -> bool:
        return time.monotonic() >= deadline or self.testbed.stopping.is_set()

    def _note(self, trials: Sequence[Trial]) -> None:
        self.context.note(trials)
        for trial in trials:
            for node in trial.nodes:
                self.trials[node].append(trial._replace(body={}))
            if trial.step == BANDWIDTH and trial.measured:
                self.measurements.append(Measurement(trial.a, str(trial.b), trial.rail, trial.value))

    def _drop(self, node: str, result: NodeResult, why: str) -> None:
        self.dropped.setdefault(node, Conclusion(node, result, why))

    def _take(self, node: str, stack: ExitStack, for_rails: bool = True) -> Lease | None:
        try:
            lease = self.testbed.take_idle(node, self._may_reserve)
            stack.callback(lambda: self._last_seen.update({node: time.time()}))
            stack.callback(self.testbed.give_back, lease)
            alone, steps = [ladder.passive_trial(lease)], ladder.runnable_steps(lease, self.testbed.rules)
            if node not in self.trials and not alone[0].why:
                alone += self.context.test_alone(lease, long_checks=False)
        except GateError as error:
            self._drop(node, "untested", str(error))
            return None
        self.testbed.history.add_trials(alone)
        for fault in lease.reading.faults:
            self._met.setdefault((node, fault.occurrence), len(self.trials.get(node, ())))
        self._note(alone)
        if alone[0].why:
            self._drop(node, "failed", f"fails {alone[0].why}")
        elif self.rails and BANDWIDTH not in steps:
            self._drop(node, "untested", "ib_write_bw is not installed")
        self._boots[node] = lease.reading.passive.boot
        for label, rail in lease.reading.rails.items():
            self._findings[node, label] = rail.finding(CHECK, lease.reading.end(label).device, "", "")
        for label, mark in lease.reading.marks.items():
            self.marks[label] = max(mark, self.marks.get(label, 0))
            self._rail_figures[label] = lease.reading.rail_figure(label, 0, self.marks[label])
        self._blind[node] = lease.reading.full_counters
        return None if alone[0].why or (for_rails and node in self.dropped) else lease

    def _long_checks(self, lease: Lease) -> None:
        node = lease.node
        if node not in self._long and lease.reading.passive.long_checks:
            try:
                trials, failure = run_long_checks(self.context, lease)
            except GateError as error:
                trials, failure = [], Conclusion(node, "untested", str(error))
            self._note(trials)
            self._long[node] = failure
            if failure:
                self.dropped[node] = failure

    def _expected(self) -> dict[str | None, float]:
        """The marks for blame."""
        return {**self.marks, **lowered_marks(self.context.peers, dict(self._rail_figures))}

    def _lacks(self, nodes: Sequence[str], step: str, rail: str) -> bool:
        passed = ({(t.step, t.rail) for t in self.trials[node] if t.passed} for node in nodes)
        return any((step, rail) not in own for own in passed)

    def _strike(self, nodes: Sequence[str], why: str, failed_on: Collection[str]) -> None:
        """Counts a test without a figure, which would be planned again, and drops a node that has too many."""
        for node in nodes:
            self._strikes[node] += 2 if node in failed_on else 1
            if self._strikes[node] >= 2:
                self._drop(node, "suspect", why)

    def _close_faults(self, lease: Lease, latest: Sequence[Trial]) -> None:
        """Closes the faults that the cap has put off, if the tests since they came prove them all."""
        node, reading = lease.node, lease.reading
        if not reading.faults:
            return
        since = max(self._met[node, fault.occurrence] for fault in reading.faults)
        trials = [*self.trials[node][since:], *latest]
        steps = ladder.runnable_steps(lease, self.testbed.rules)
        if not proof.gaps(Case(node, reading.passive, None, reading.faults, (), steps, trials)):
            lease.close_faults()

    def _test(self, pairing: Pairing, deadline: float) -> None:
        if self._is_over(deadline):
            return
        nodes, rails = pairing[:2], list(map(str, pairing.rails))
        self.testbed.tell(f"{' and '.join(nodes)}: passive checks")
        with ExitStack() as stack:
            a = self._take(pairing.a, stack)
            b = a and self._take(pairing.b, stack)
            if not a or not b:
                return
            each(self._long_checks, (a, b))
            if not self.dropped.keys().isdisjoint(nodes):
                return
            steps, why = self.context.new_ladder(a, b), "a rail could not be read"
            ousted, failed_on = False, []

            def close_faults() -> None:
                for lease in (a, b):
                    self._close_faults(lease, steps.trials)

            try:
                steps.climb(rails, partial(self._lacks, nodes), before_leaving=close_faults)
            except GateError as error:
                why, lost = str(error), [lease.node for lease in (a, b) if lease.agent.lost]
                ousted = bool(lost) and isinstance(error, Unavailable)
                failed_on = [error.node] if isinstance(error, AgentError) else lost
            self._note(steps.trials)
        for node in failed_on if ousted else ():
            self._drop(node, "untested", why)
        if ousted or self.testbed.stopping.is_set():
            return
        runs = [trial for trial in steps.trials if trial.step == BANDWIDTH]
        if set(rails) - {trial.rail for trial in runs if trial.measured}:
            broken = ((f"rail {t.rail}: {t.why}", t.failed_on) for t in runs if not t.measured)
            self._strike(nodes, *next(broken, (why, failed_on)))

    def _at_hand(self, nodes: Collection[str]) -> list[str]:
        return self.testbed.idle([node for node in nodes if node not in self.dropped])

    def _next_round(self) -> list[Pairing]:
        at_hand = self._at_hand(self.admitted)
        return next_round(
            at_hand, self.rails, self.measurements, self._expected(), self.seed, self.context.leaves
        )

    def _rounds(self, deadline: float, newcomers: Sequence[str] = (), last_call: float = 0) -> None:
        """Until last_call, newcomers fill the room that retests leave in a round."""
        waiting = list(newcomers)
        while not self._is_over(deadline):
            pairings = self._next_round()
            while waiting and (room := self.width - 2 * len(pairings)) > 0 and not self._is_over(last_call):
                self.admitted.update(dict.fromkeys(waiting[:room]))
                del waiting[:room]
                pairings = self._next_round()
            if not pairings:
                return
            each(lambda pairing: self._test(pairing, deadline), pairings, self.width // 2)

    def _undecided(self, nodes: Sequence[str]) -> bool:
        seen = assess(self.measurements, self._expected(), self.context.leaves)
        settled = seen.proven | {(node, rail) for node, rail, _ in seen.blamed}
        at_hand = self._at_hand(nodes)
        return any((node, rail) not in settled for node in at_hand for rail in self.rails)

    def _group(self, group: Group) -> FabricJson:
        found = FabricJson(
            profile=self.context.profile.name, nodes=group.nodes, rail=group.rail, why=group.why
        )
        if leaf := shared_leaf(group.nodes, self.context.leaves.get(group.rail, {})):
            found["switch"] = self.context.switch_name(leaf)
            found["why"] = f"behind {found['switch']}, {group.why}"
        return found

    def examine(self, nodes: Sequence[str], witnesses: Sequence[str], deadline: float) -> None:
        """Tests these nodes, and of the witnesses only as many as it takes to decide about them."""
        self._may_reserve = True
        self._examined.update(nodes)
        self.admitted.update(dict.fromkeys(nodes))
        self._rounds(deadline)
        for witness in mates_first(nodes, witnesses, self.context.leaves.values())[:_MOST_WITNESSES]:
            if self._is_over(deadline) or not self._undecided(nodes):
                return
            self.admitted[witness] = None
            self._rounds(deadline)

    def patrol(self, nodes: Sequence[str], deadline: float) -> None:
        """No pair starts after the deadline, and the end of the time is kept for retests."""
        self._may_reserve = False  # each reservation aborts a backfill cycle, and these nodes are many
        last_call = deadline - _RETEST_SHARE * max(deadline - time.monotonic(), 0)
        self._rounds(deadline, [node for node in nodes if node not in self.admitted], last_call)

    def without_partner(self, nodes: Sequence[str], deadline: float) -> None:
        """Runs the site's long checks on those that no pair has taken, as in a profile without rails."""

        def test(node: str) -> None:
            with ExitStack() as stack:
                if not self._is_over(deadline):
                    self.admitted[node] = None
                    if lease := self._take(node, stack, for_rails=False):
                        self._long_checks(lease)

        due = [node for node in nodes if node not in self._long and self.context.long_checks_due(node)]
        each(test, self.testbed.idle(due) if due else [], self.width)

    def second_opinions(self, deadline: float) -> None:
        """A bad result of a higher step does not say which end is bad, so each meets other nodes."""
        settled: set[str] = set()
        for _ in range(_MOST_OPINIONS):
            self._learn()
            if self._is_over(deadline):
                return
            trials = {node: self.trials[node] for node in self._at_hand(self.admitted)}
            if not (pairings := next_opinions(trials, self.rails, settled)):
                return
            each(lambda pairing: self._test(pairing, deadline), pairings, self.width // 2)

    def _drain(self, node: str, charges: Sequence[Accusation]) -> Conclusion:
        rail = charges[0].rail
        usual, mark = usual_figure(self.measurements, node, rail), self._expected().get(rail, 0)
        finding = self._findings[node, rail]._replace(
            observed=f"{usual:.4g}Gb/s" if usual else "failed", expected=f"{mark:.4g}Gb/s"
        )
        return drain_blamed(self.context, node, charges, finding, self._boots[node])

    def _conclusion(self, node: str, seen: Assessment, accused: Sequence[Accusation]) -> Conclusion:
        trials = self.trials[node]
        doubts = [f"rail {each.rail} is {each.why}" for each in accused]
        doubts += [gap.why for gap in higher_doubts(node, trials)]
        doubts += self._blind.get(node, [])
        unproven = [str(rail) for rail in self.rails if (node, rail) not in seen.proven]
        dropped = self.dropped.get(node)
        unfinished = unproven or not self.rails
        if dropped and (dropped.result == "failed" or self._long.get(node) or (unfinished and not doubts)):
            return dropped
        if doubts:
            return Conclusion(node, "suspect", "; ".join(doubts))
        if not unproven:
            return Conclusion(node, "passed", "; ".join(steps_without_result(node, trials)) or None)
        if any((node, rail) in seen.undecided for rail in self.rails):
            why = f"rail {', '.join(unproven)} is not proven; its partners or the fabric explain the slow figures"
            return Conclusion(node, "undecided", why)
        return Conclusion(node, "untested", "it had no partner in time")

    def _gpus_first(self, conclusion: Conclusion) -> Conclusion:
        """A GPU that has failed in this sweep makes at least a suspect, and is named before all else."""
        node, result, why, _ = conclusion
        failures = [gap.why for gap in gpu_failures(node, [*self._earlier_failures, *self.trials[node]])]
        if not failures:
            return conclusion
        result = result if result in ("drained", "failed") else "suspect"
        return Conclusion(node, result, "; ".join(filter(None, [*failures, why])))

    def _learn(self) -> None:
        """Suspects are no measure of the others, unless they are most of the profile."""
        doubtful = self._examined if 2 * len(self._examined) <= len(self.context.in_service) else set()
        trials = self.context.trials[self._first_trial :]
        self.context.learn(trial for trial in trials if doubtful.isdisjoint(trial.nodes))
        for own in self.trials.values():
            own[:] = map(self.context.peers.judge, own)

    def conclude(self) -> dict[Literal["groups", "slow_rails"], list[FabricJson]]:
        """Judges all figures together. Returns what is wrong with the fabric, for which nobody is drained."""
        self._learn()
        seen, conclusions, rails = assess(self.measurements, self._expected(), self.context.leaves), [], []
        blamed, suspects, verdicts = by_node(seen.blamed), by_node(seen.suspects), rail_results(seen)
        for node in self.admitted:
            best = ladder.best_figures(self.trials.get(node, ())).get(node, {})
            if node in blamed and not self.testbed.stopping.is_set():
                conclusion = self._drain(node, blamed[node])
            else:
                conclusion = self._conclusion(node, seen, blamed.get(node) or suspects.get(node, []))
            conclusions.append(self._gpus_first(conclusion)._replace(time=self._last_seen.get(node)))
            rails += [
                RailVerdict(node, rail, verdicts.get((node, rail), "undecided"), value, self.marks.get(rail))
                for rail, value in best.items()
            ]
        self.context.conclude(conclusions, rails)
        name = self.context.profile.name
        return {
            "groups": list(map(self._group, seen.groups)),
            "slow_rails": [FabricJson(profile=name, rail=rail, why=why) for rail, why in seen.slow_rails],
        }
