"""Tests drained nodes until each has its proof or cannot get it, and resumes those that have."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from gate import keep_old_names
from gate.model.catalogue import ALL_RAILS, BANDWIDTH, needs_reset
from gate.model.errors import GateError
from gate.model.sweep import RailResult
from gate.policy import markers, proof
from gate.policy.proof import Case, Trial
from gate.probes.host import Run
from gate.scheduler.commands import SlurmError
from gate.store.fleet import holds
from gate.store.fleet.outcomes import OBSTACLE, REPEAT, Conclusion, RailVerdict
from gate.sweep import ladder, plan
from gate.sweep.context import ProfileContext
from gate.sweep.plan import NodeToProve, SweepRequest
from gate.sweep.reclaim import reclaim
from gate.testbed.availability import not_available
from gate.testbed.fence import BY_A_PERSON, Overruled
from gate.testbed.protocol import MOST_PARTNERS, Lease, Refused, Unavailable
from gate.testbed.threads import each

# Beyond those that it has to pass with, since a path can be unlucky and a partner bad.
_SPARE_PARTNERS = 2
_GAPS_SHOWN = 4


class NodeUnderTest:
    """A node that has to prove itself, and what its tests have shown so far."""

    def __init__(self, target: NodeToProve, lease: Lease, steps: set[str]) -> None:
        self.state, self.reason = target
        self.node, self.lease, self.steps = lease.node, lease, steps
        self.baseline = lease.reading.counters
        self.trials: list[Trial] = []
        self.reset: set[str] = set()
        self.missed: set[str] = set()  # idle nodes that were gone when it came for them
        self.met: set[str] = set()  # also those that were then of no use
        self.remarks: list[str] = []
        self.lonely = False  # it needed another partner, and none could be had
        self.obstacle: str | None = None  # the site's setting that kept a partner's job out
        self.done = False

    @property
    def case(self) -> Case:
        reading = self.lease.reading
        return Case(
            self.node, reading.passive, self.reason, reading.faults, self.reset, self.steps, self.trials
        )

    @property
    def paired(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.b]

    def needs_partner(self) -> bool:
        """Whether another partner could complete its proof, and is still worth the time."""
        gaps, paired = proof.gaps(self.case), self.paired
        tried = {trial.partner(self.node) for trial in paired}
        broke = {trial.partner(self.node) for trial in paired if not trial.measured}
        most = min(max(proof.needs(self.case).values(), default=1) + _SPARE_PARTNERS, MOST_PARTNERS)
        return (
            bool(gaps) and all(gap.rail is not None for gap in gaps) and len(tried) < most and len(broke) < 2
        )

    def wants_partner(self) -> bool:
        """A node whose fault needs no partner still has its rails tested, if one is at hand."""
        untested = not self.paired and BANDWIDTH in self.steps and bool(self.lease.reading.rails)
        return self.needs_partner() or (untested and not proof.gaps(self.case))

    def rails(self) -> list[str]:
        """Those to test next, the faulty ones first."""
        open_rails, every = {gap.rail for gap in proof.gaps(self.case)}, list(self.lease.reading.rails)
        joint_failed = any(trial.why and (trial.step == ALL_RAILS or not trial.rail) for trial in self.paired)
        tested = {trial.rail for trial in self.paired}
        others = [rail for rail in every if rail not in open_rails and (joint_failed or rail not in tested)]
        return [rail for rail in every if rail in open_rails] + others

    def lacks(self, step: str, rail: str) -> bool:
        """Whether this step has yet to pass on this rail with any partner."""
        results = proof.by_partner(self.node, self.trials)
        keys = [(step, rail), *results.keys() & {(step, "")}]  # and its run on all rails, if it had one
        return any(all(trial.complaint(self.node) for trial in results.get(key, {}).values()) for key in keys)


class Match(NamedTuple):
    candidate: NodeUnderTest
    partner: NodeUnderTest | str | None  # another candidate, an idle node, or whichever the queue gives


def match(candidates: Sequence[NodeUnderTest], idle: Sequence[str]) -> list[Match]:
    """A pass proves both ends, so candidates meet each other. After a bad result a healthy partner says more."""
    matches, waiting, free = [], list(candidates), list(idle)
    while waiting:
        candidate = waiting.pop(0)
        strangers = [other for other in waiting if other.node not in candidate.met]
        unspoilt = [o for o in strangers if all(trial.passed for trial in (*o.paired, *candidate.paired))]
        tried = candidate.met | candidate.missed
        healthy = next((node for node in free if node not in tried), None)
        if healthy and not unspoilt:
            free.remove(healthy)
            matches.append(Match(candidate, healthy))
        elif strangers:
            partner = (unspoilt or strangers)[0]
            waiting.remove(partner)
            matches.append(Match(candidate, partner))
    return matches


def _close_or_fail(lease: Lease) -> Conclusion | None:
    """Closes the proven faults, or else gives the failure for one that has come since."""
    fresh = lease.close_faults()
    return Conclusion(lease.node, "failed", f"a new fault: {fresh[0].finding.line()}") if fresh else None


class Verifier:
    def __init__(self, context: ProfileContext, partners: Sequence[str], request: SweepRequest) -> None:
        """partners are the profile's other nodes, the best first."""
        self.context, self.testbed, self.rules = context, context.testbed, context.testbed.rules
        self.partners, self.request = partners, request
        self._candidates: list[NodeUnderTest] = []

    def _remedy(self, candidate: NodeUnderTest) -> None:
        lease, case = candidate.lease, candidate.case
        findings = [*(fault.finding for fault in proof.open_faults(case)), *case.passive.failing]
        before = {fault.occurrence for fault in proof.open_faults(case)}
        checks = [check for check in dict.fromkeys(f.check for f in findings) if check in self.rules.remedies]
        resets = [tuple(self.rules.remedies[check]) for check in checks if needs_reset(check)]
        for command in dict.fromkeys(tuple(self.rules.remedies[check]) for check in checks):
            self.testbed.tell(f"{lease.node}: running {command[0]}")
            end = Run(lease.agent, command, self.rules.remedy_time).wait()
            last_words = "no end in time" if end.timed_out else end.last_line
            failure = f"failed with exit status {end.exit_status}: {last_words}" if end.exit_status else "ran"
            candidate.remarks.append(f"the remedy {' '.join(command)} {failure}")
            if not end.exit_status and command in resets:
                candidate.reset |= before
        if checks:
            candidate.baseline = lease.examine().counters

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
            candidate.reset |= {fault.occurrence for fault in proof.open_faults(candidate.case)}
        if candidate.reason:
            self._remedy(candidate)
        alone = [ladder.passive_trial(candidate.lease)]
        if not alone[0].why:
            alone += self.context.test_alone(candidate.lease)
        candidate.trials += alone
        self.testbed.history.add_trials(alone)

    def _arrive(self, target: NodeToProve) -> None:
        (state, reason), testbed = target, self.testbed
        testbed.tell(f"{state.name}: passive checks")
        check = reason.check if reason else BY_A_PERSON
        try:
            lease = testbed.take_drained(state, check) if state.drained else testbed.take_idle(state.name)
        except GateError as error:
            self.context.conclude([self._mishap(state.name, error)])
            return
        candidate = NodeUnderTest(target, lease, ladder.runnable_steps(lease, self.rules))
        self._candidates.append(candidate)
        try:
            self._prepare(candidate)
        except GateError as error:
            self._finish(candidate, error)
        self._finish_if_settled(candidate)

    def _mishap(self, node: str, error: GateError) -> Conclusion:
        """Concludes from an error: failed, which makes the timer back off, only if it would come again."""
        if isinstance(error, Refused):
            self.testbed.history.remark(node, OBSTACLE, str(error))
        passing = isinstance(error, (Unavailable, Overruled, SlurmError)) or self.testbed.stopping.is_set()
        return Conclusion(node, "untested" if passing else "failed", str(error))

    def _hold(self, candidate: NodeUnderTest) -> str | None:
        with self.testbed.history.database() as database:
            why = candidate.reason and holds.why_held(database, candidate.state, candidate.reason, self.rules)
            if why:
                holds.hold(database, candidate.node, why, time.time())
        return why or None

    def _resume(self, candidate: NodeUnderTest) -> Conclusion:
        """Undrains inside the fence first: a hook that meets a fault from then on keeps it pending."""
        lease, node = candidate.lease, candidate.node
        assert lease.fence and candidate.reason
        lease.fence.open()
        if failure := _close_or_fail(lease):
            return failure
        lease.fence.leave_open()
        reservations = self.testbed.slurm.reservations()
        for marker in (*markers.claims(reservations), *markers.receipts(reservations)):
            if marker.node == node:
                with suppress(SlurmError):  # it runs out by itself
                    self.testbed.slurm.delete_reservation(marker.name)
        if candidate.reason.is_repeat:
            self.testbed.history.remark(node, REPEAT)
            return Conclusion(node, "resumed", "Slurm had drained it again for a job that the gate refused")
        checks = dict.fromkeys(fault.finding.check for fault in proof.open_faults(candidate.case))
        partners = dict.fromkeys(str(trial.partner(node)) for trial in candidate.paired)
        tested = f", tested with {', '.join(partners)}" if partners else ""
        proven = f"{', '.join(checks)} proven gone{tested}"
        return Conclusion(node, "resumed", "; ".join([proven, *candidate.remarks]))

    def _verdict(self, candidate: NodeUnderTest) -> Conclusion:
        lease, node = candidate.lease, candidate.node
        if not candidate.case.passive.failing:
            lease.examine()
            candidate.trials.append(ladder.passive_trial(lease, candidate.baseline))
            self.testbed.history.add_trials(candidate.trials[-1:])
        if gaps := [gap.why for gap in proof.gaps(candidate.case)]:
            more = [f"and {len(gaps) - _GAPS_SHOWN} more"] * (len(gaps) > _GAPS_SHOWN)
            unblemished = candidate.lonely and not any(trial.complaint(node) for trial in candidate.trials)
            why = "; ".join([*gaps[:_GAPS_SHOWN], *more, *candidate.remarks])
            if unblemished and candidate.obstacle:
                self.testbed.history.remark(node, OBSTACLE, candidate.obstacle)
            return Conclusion(node, "untested" if unblemished else "failed", why)
        if not candidate.reason:
            return _close_or_fail(lease) or Conclusion(
                node, "passed", "it stays drained, since the drain is not the gate's" if lease.fence else None
            )
        if why_held := self._hold(candidate):
            return Conclusion(node, "held", f"passed, but {why_held}")
        return self._resume(candidate)

    def _rail_verdicts(self, candidate: NodeUnderTest) -> list[RailVerdict]:
        node, verdicts = candidate.node, []
        doubted = {gap.rail for gap in proof.doubts(node, candidate.trials, proof.needs(candidate.case))}
        # A tool that crashed, or too few partners, says nothing against a rail.
        accused = {trial.rail for trial in candidate.paired if trial.is_evidence and trial.complaint(node)}
        for rail, best in ladder.best_figures(candidate.trials).get(node, {}).items():
            doubt: RailResult = "suspect" if rail in accused else "undecided"
            verdict: RailResult = "undecided" if best is None else doubt if rail in doubted else "proven"
            verdicts.append(RailVerdict(node, rail, verdict, best, candidate.lease.reading.marks.get(rail)))
        return verdicts

    def _finish(self, candidate: NodeUnderTest, error: GateError | None = None) -> None:
        candidate.done = True
        try:
            conclusion = self._mishap(candidate.node, error) if error else self._verdict(candidate)
        except GateError as mishap:
            conclusion = self._mishap(candidate.node, mishap)
        self.context.conclude([conclusion], self._rail_verdicts(candidate))
        self.testbed.give_back(candidate.lease)
        if conclusion.result == "resumed":
            self.testbed.wait_for_pings([candidate.node])  # it may be the next one's partner

    def _finish_if_settled(self, candidate: NodeUnderTest) -> None:
        if not candidate.done and not candidate.wants_partner():
            self._finish(candidate)

    def _climb(self, candidates: Sequence[NodeUnderTest], a: Lease, b: Lease) -> None:
        steps, mishap = self.context.new_ladder(a, b), None
        rails = dict.fromkeys(rail for candidate in candidates for rail in candidate.rails())
        staying = [candidate.lease for candidate in candidates]
        try:
            steps.climb(rails, lambda *test: any(each.lacks(*test) for each in candidates), staying)
        except GateError as error:
            mishap = error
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
        candidate.met.add(lease.node)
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
        exhausted = candidate.lonely or len(candidate.met | candidate.missed) > 2 * MOST_PARTNERS
        if exhausted and not candidate.done:
            self._finish(candidate)
        self._finish_if_settled(candidate)

    def _without_idle_partner(self, candidate: NodeUnderTest) -> None:
        if candidate.needs_partner():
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
                # A node that has just been resumed is a partner too.
                if matches := match(waiting, self.testbed.idle(self.partners)):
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


keep_old_names(__name__)
