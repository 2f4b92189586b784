"""Tests drained nodes until each has its proof or cannot get it, and resumes those that have."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from gate.model.catalogue import LATENCY, OFF_THE_BUS
from gate.model.errors import GateError
from gate.model.reason import Reason
from gate.policy import proof
from gate.policy.proof import Case
from gate.policy.trials import gpu_failures
from gate.remedy.steps import Remedy
from gate.store.fleet.outcomes import Conclusion
from gate.sweep import plan
from gate.sweep.candidate import Match, NodeUnderTest, match
from gate.sweep.context import ProfileContext
from gate.sweep.controls import Controls
from gate.sweep.plan import NodeToProve, SweepRequest
from gate.sweep.resume import Resumer
from gate.testbed import ladder, own_rails
from gate.testbed.availability import not_available
from gate.testbed.fence import BY_A_PERSON
from gate.testbed.protocol import Lease, Refused, Unavailable
from gate.testbed.reclaim import reclaim
from gate.testbed.threads import each


class Verifier:
    def __init__(self, context: ProfileContext, partners: Sequence[str], request: SweepRequest) -> None:
        """partners are the profile's other nodes, the best first."""
        self.context, self.testbed, self.rules = context, context.testbed, context.testbed.rules
        self.partners, self.request = partners, request
        self._candidates: list[NodeUnderTest] = []
        self._resumer, self._controls = Resumer(context), Controls(context, partners)

    def _remedy(self, node: str, reason: Reason | None) -> Remedy | None:
        by_hand = self.request.kind == plan.NODES
        if not (reason and self.rules.remedies):
            return None
        return Remedy(self.testbed, self.context.config, node, reason, by_hand)

    def _escalate(self, failure: Conclusion, remedy: Remedy, case: Case | None) -> Conclusion:
        """Call it once the node is given back: a reboot would end the sweep's job."""
        try:
            words = remedy.after_failure(case)
        except GateError as error:
            words = f"its remedy could not go on: {error}"
        return failure._replace(why="; ".join(filter(None, (failure.why, words))))

    def _prepare(self, candidate: NodeUnderTest) -> None:
        if fence := candidate.lease.fence:
            candidate.reason = reclaim(fence, candidate.state, candidate.lease.reading) or candidate.reason
        if damage := candidate.lease.reading.document.get("damage"):
            candidate.remarks.append(damage)
        if not candidate.reason and self.request.kind != plan.NODES:
            raise Unavailable(
                f"the node does not show that this drain is the gate's: {candidate.state.reason}"
            )
        if self.request.gpus_were_reset:
            faults = proof.open_faults(candidate.case)
            candidate.reset |= {fault.occurrence for fault in faults if fault.finding.observed != OFF_THE_BUS}
        if remedy := self._remedy(candidate.node, candidate.reason):
            if remedy.before_test(candidate.lease, lambda: candidate.case):
                candidate.baseline = candidate.lease.reading.counters
            candidate.reset |= remedy.reset
            candidate.remedied = remedy.has_reset_or_rebooted()
            candidate.remarks += remedy.remarks
        alone = [ladder.passive_trial(candidate.lease)]
        if not alone[0].why:
            alone += self.context.test_alone(candidate.lease)
        candidate.trials += alone
        self.context.note(alone)
        self.testbed.history.add_trials(alone)
        if candidate.lease.fence and not alone[0].why:
            self._resumer.check_cables(candidate)

    def _arrive(self, target: NodeToProve) -> None:
        (state, reason), testbed = target, self.testbed
        testbed.tell(f"{state.name}: passive checks")
        check = reason.check if reason else BY_A_PERSON
        try:
            lease = testbed.take_drained(state, check) if state.drained else testbed.take_idle(state.name)
        except GateError as error:
            conclusion = self._resumer.mishap(state.name, error)
            if conclusion.result == "failed" and (remedy := self._remedy(state.name, reason)):
                conclusion = self._escalate(conclusion, remedy, None)
            self.context.conclude([conclusion])
            return
        candidate = NodeUnderTest(target, lease, ladder.runnable_steps(lease, self.rules))
        self._candidates.append(candidate)
        try:
            self._prepare(candidate)
        except GateError as error:
            self._finish(candidate, error)
        self._finish_if_settled(candidate)

    def _finish(self, candidate: NodeUnderTest, error: GateError | None = None) -> None:
        candidate.done = True
        try:
            conclusion = (
                self._resumer.mishap(candidate.node, error) if error else self._resumer.verdict(candidate)
            )
        except GateError as mishap:
            conclusion, error = self._resumer.mishap(candidate.node, mishap), mishap
        if conclusion.result == "failed" and (remedy := self._remedy(candidate.node, candidate.reason)):
            self.testbed.give_back(candidate.lease)
            conclusion = self._escalate(conclusion, remedy, None if error else candidate.case)
        self.context.conclude([conclusion], self._resumer.rail_verdicts(candidate))
        self.testbed.give_back(candidate.lease)
        if conclusion.result == "resumed":
            self.testbed.wait_for_pings([candidate.node])  # it may be the next one's partner

    def _finish_if_settled(self, candidate: NodeUnderTest) -> None:
        if candidate.done or self._awaits_peers(candidate):
            return
        if candidate.exhausted or not candidate.wants_partner():
            self._finish(candidate)

    def _awaits_peers(self, candidate: NodeUnderTest) -> bool:
        trials = candidate.trials
        return self._controls.can_tell_more(trials) and not gpu_failures(candidate.node, trials)

    def _consult_peers(self, candidates: Sequence[NodeUnderTest]) -> None:
        """Runs between two rounds, while the sweep holds no partner."""
        asking = [candidate for candidate in candidates if self._awaits_peers(candidate)]
        trials = (trial for candidate in asking for trial in candidate.trials)
        self._controls.consult(trials, may_queue=not any(candidate.lonely for candidate in asking))
        for candidate in candidates:
            candidate.trials = list(map(self.context.peers.judge, candidate.trials))
        each(self._finish_if_settled, candidates)

    def _climb(self, candidates: Sequence[NodeUnderTest], a: Lease, b: Lease) -> None:
        steps, mishap = self.context.new_ladder(a, b), None
        rails = dict.fromkeys(rail for candidate in candidates for rail in candidate.rails())
        staying = [candidate.lease for candidate in candidates]
        try:
            steps.climb(rails, lambda *test: any(each.lacks(*test) for each in candidates), staying)
        except GateError as error:
            mishap = error
        self.context.note(steps.trials)
        for candidate in candidates:
            candidate.trials += steps.trials
            if mishap and candidate.lease.agent.lost:
                self._finish(candidate, mishap)
            elif mishap:
                candidate.remarks.append(str(mishap))

    def _take_partner(self, candidate: NodeUnderTest, node: str | None) -> Lease | None:
        try:
            lease = self.testbed.take_idle(node) if node else self._queue_for_partner(candidate)
        except GateError as error:
            candidate.lonely |= not node
            if isinstance(error, Refused):
                candidate.obstacle = f"no partner can be had: {error}"
            candidate.missed.update([node] if node else [])
            if not node or not isinstance(error, Unavailable):
                candidate.remarks.append(f"{node or 'no healthy partner'}: {error}")
            return None
        candidate.meet(lease.node)
        if failing := lease.reading.passive.failing:
            candidate.remarks.append(f"{lease.node} is no partner: {failing[0].line()}")
            self.testbed.give_back(lease)
            return None
        return lease

    def _queue_for_partner(self, candidate: NodeUnderTest) -> Lease:
        strangers = [node for node in self.partners if node not in candidate.met and node != candidate.node]
        obstacles = self.testbed.obstacles(strangers, not_available)
        if len(obstacles) == len(strangers):
            raise Unavailable(
                f"profile {self.context.profile.name} has no {'other ' * bool(candidate.met)}node in service"
            )
        self.testbed.tell(f"{candidate.node}: a partner's job is in the queue")
        return self.testbed.take_next_free([node for node in strangers if node not in obstacles])

    def _play(self, pair: Match) -> None:
        candidate, partner = pair
        if isinstance(partner, NodeUnderTest):
            candidate.met.add(partner.node)
            partner.met.add(candidate.node)
            self._climb([candidate, partner], candidate.lease, partner.lease)
            self._finish_if_settled(partner)
        elif lease := self._take_partner(candidate, partner):
            try:
                self._climb([candidate], candidate.lease, lease)
            finally:
                self.testbed.give_back(lease)
        self._finish_if_settled(candidate)

    def _meet_own_rails(self, candidate: NodeUnderTest) -> None:
        try:
            candidate.meet_own_rails(partial(own_rails.run, self.context.new_ladder, candidate.lease))
        except GateError as error:
            self._finish(candidate, error)
        self._finish_if_settled(candidate)

    def _without_idle_partner(self, candidate: NodeUnderTest) -> None:
        untried = self.rules.own_rails and candidate.own_rails is None and LATENCY in candidate.steps
        if candidate.needs_partner() and untried:
            self._meet_own_rails(candidate)
        elif candidate.needs_partner():
            self._play(Match(candidate, None))
        else:
            self._finish(candidate)

    def _settle(self, targets: Sequence[NodeToProve]) -> None:
        self._candidates = []
        try:
            each(self._arrive, targets)
            while waiting := [candidate for candidate in self._candidates if not candidate.done]:
                if self.testbed.stopping.is_set():
                    return
                waiting.sort(key=lambda candidate: candidate.node)
                if any(map(self._awaits_peers, waiting)):
                    self._consult_peers(waiting)
                # A node that has just been resumed is a partner too.
                elif matches := match(waiting, self.testbed.idle(self.partners)):
                    each(self._play, matches, self.rules.max_pairs)
                else:
                    each(self._without_idle_partner, waiting, self.rules.max_pairs)
        finally:
            each(lambda candidate: self.testbed.give_back(candidate.lease), self._candidates)

    def run(self, targets: Sequence[NodeToProve]) -> None:
        at_once = 2 * self.rules.max_pairs
        for start in range(0, len(targets), at_once):
            if not self.testbed.stopping.is_set():
                self._settle(targets[start : start + at_once])
        helpers = self.context.in_service - {target.state.name for target in targets}
        for node in helpers & {node for trial in self.context.trials for node in trial.failing_gpus}:
            failures = gpu_failures(node, self.context.trials)
            self.context.conclude([Conclusion(node, "suspect", "; ".join(gap.why for gap in failures))])
