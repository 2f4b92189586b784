"""Tests drained nodes until each has its proof or cannot get it, and resumes those that have."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from gate.model.catalogue import ALL_RAILS, BANDWIDTH, GPU_COPY, NCCL
from gate.model.errors import GateError
from gate.policy import markers, proof
from gate.policy.proof import Case, Trial
from gate.scheduler.commands import SlurmError
from gate.store.fleet import holds
from gate.store.fleet.outcomes import OBSTACLE, REPEAT, Conclusion, RailVerdict
from gate.sweep import ladder, plan
from gate.sweep.bench import MOST_PARTNERS, Refused, Seat, Unavailable
from gate.sweep.fence import BY_A_PERSON, Overruled
from gate.sweep.look import open_fault
from gate.sweep.plan import Order, Subject
from gate.sweep.probes.host import Run
from gate.sweep.reclaim import reclaim
from gate.sweep.team import Team
from gate.sweep.threads import each

# Beyond those that it has to pass with, since a path can be unlucky and a partner bad.
_SPARE_PARTNERS = 2
_GAPS_SHOWN = 4


class Candidate:
    """A subject in its seat, and what has been learned of it."""

    def __init__(self, subject: Subject, seat: Seat, steps: set[str]) -> None:
        self.state, self.reason = subject
        self.node, self.seat, self.steps = seat.node, seat, steps
        self.baseline = seat.look.counters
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
        look = self.seat.look
        return Case(self.node, look.passive, self.reason, look.faults, self.reset, self.steps, self.trials)

    @property
    def paired(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.b]

    def needs_partner(self) -> bool:
        """Whether another partner could complete its proof, and is still worth the time."""
        gaps, paired = proof.gaps(self.case), self.paired
        tried = {trial.partner(self.node) for trial in paired}
        broke = {trial.partner(self.node) for trial in paired if trial.status not in ("ok", "failed")}
        most = min(max(proof.needs(self.case).values(), default=1) + _SPARE_PARTNERS, MOST_PARTNERS)
        return (
            bool(gaps) and all(gap.rail is not None for gap in gaps) and len(tried) < most and len(broke) < 2
        )

    def wants_partner(self) -> bool:
        """A node whose fault needs no partner still has its rails tested, if one is at hand."""
        untested = not self.paired and BANDWIDTH in self.steps and bool(self.seat.look.rails)
        return self.needs_partner() or (untested and not proof.gaps(self.case))

    def rails(self) -> list[str]:
        """Those to test next, the faulty ones first."""
        open_rails, every = {gap.rail for gap in proof.gaps(self.case)}, list(self.seat.look.rails)
        joint_failed = any(trial.why and (trial.step == ALL_RAILS or not trial.rail) for trial in self.paired)
        tested = {trial.rail for trial in self.paired}
        others = [rail for rail in every if rail not in open_rails and (joint_failed or rail not in tested)]
        return [rail for rail in every if rail in open_rails] + others

    def lacks(self, step: str, rail: str) -> bool:
        results = proof.by_partner(self.node, self.trials)
        keys = [(step, rail), *([(NCCL, "")] if step == NCCL and (NCCL, "") in results else [])]
        return any(all(trial.complaint(self.node) for trial in results.get(key, {}).values()) for key in keys)


class Match(NamedTuple):
    candidate: Candidate
    partner: Candidate | str | None  # another candidate, an idle node, or whichever the queue gives


def match(candidates: Sequence[Candidate], idle: Sequence[str]) -> list[Match]:
    """A pass proves both ends, so candidates meet each other. After a bad result a healthy partner says more."""
    matches, waiting, free = [], list(candidates), list(idle)
    while waiting:
        candidate = waiting.pop(0)
        strangers = [other for other in waiting if other.node not in candidate.met]
        unspoilt = [o for o in strangers if all(trial.passed for trial in (*o.paired, *candidate.paired))]
        healthy = next(
            (node for node in free if node not in candidate.met and node not in candidate.missed), None
        )
        if healthy and not unspoilt:
            free.remove(healthy)
            matches.append(Match(candidate, healthy))
        elif strangers:
            partner = (unspoilt or strangers)[0]
            waiting.remove(partner)
            matches.append(Match(candidate, partner))
    return matches


class Verification:
    def __init__(self, team: Team, partners: Sequence[str], order: Order) -> None:
        """partners are the profile's other nodes, the best first."""
        self.team, self.bench, self.rules = team, team.bench, team.bench.rules
        self.partners, self.order = partners, order
        self._candidates: list[Candidate] = []

    def _remedy(self, candidate: Candidate) -> None:
        seat, case = candidate.seat, candidate.case
        findings = [*(fault.finding for fault in proof.open_faults(case)), *case.passive.failing]
        before = {fault.mark for fault in proof.open_faults(case)}
        checks = [check for check in dict.fromkeys(f.check for f in findings) if check in self.rules.remedies]
        for command in dict.fromkeys(tuple(self.rules.remedies[check]) for check in checks):
            self.bench.tell(f"{seat.node}: running {command[0]}")
            end = Run(seat.agent, command, self.rules.remedy_time).wait()
            last_words = "no end in time" if end.timed_out else end.output.strip().rpartition("\n")[2][:200]
            failure = f"failed with exit status {end.exit_status}: {last_words}" if end.exit_status else "ran"
            candidate.remarks.append(f"the remedy {' '.join(command)} {failure}")
            if (
                not end.exit_status
                and "gpu.xid" in checks
                and tuple(self.rules.remedies["gpu.xid"]) == command
            ):
                candidate.reset |= before
        if checks:
            candidate.baseline = seat.examine().counters

    def _prepare(self, candidate: Candidate) -> None:
        if fence := candidate.seat.fence:
            candidate.reason = reclaim(fence, candidate.state, candidate.seat.look) or candidate.reason
        if damage := candidate.seat.look.document.get("damage"):
            candidate.remarks.append(damage)
        if not candidate.reason and self.order.kind != plan.NODES:
            raise Unavailable(
                f"the node does not show that this drain is the gate's: {candidate.state.reason}"
            )
        if self.order.gpus_were_reset:
            candidate.reset |= {fault.mark for fault in proof.open_faults(candidate.case)}
        if candidate.reason:
            self._remedy(candidate)
        alone = [ladder.passive(candidate.seat)]
        if not alone[0].why:
            self.team.note_cables(candidate.seat)
        if GPU_COPY in candidate.steps and not alone[0].why:
            self.bench.tell(f"{candidate.node}: copies to and from each GPU")
            alone += ladder.gpu_copies(candidate.seat)
        candidate.trials += alone
        self.bench.history.add_trials(alone)

    def _arrive(self, subject: Subject) -> None:
        state, reason = subject
        self.bench.tell(f"{state.name}: passive checks")
        try:
            check = reason.check if reason else BY_A_PERSON
            seat = (
                self.bench.take_drained(state, check) if state.drained else self.bench.take_idle(state.name)
            )
        except GateError as error:
            self.team.conclude([self._mishap(state.name, error)])
            return
        candidate = Candidate(subject, seat, ladder.steps_of(seat, self.rules))
        self._candidates.append(candidate)
        try:
            self._prepare(candidate)
        except GateError as error:
            self._finish(candidate, error)
        self._finish_if_settled(candidate)

    def _mishap(self, node: str, error: GateError) -> Conclusion:
        """Only what would go wrong again makes the timer back off."""
        if isinstance(error, Refused):
            self.bench.history.remark(node, OBSTACLE, str(error))
        passing = isinstance(error, (Unavailable, Overruled, SlurmError)) or self.bench.stopping.is_set()
        return Conclusion(node, "untested" if passing else "failed", str(error))

    def _hold(self, candidate: Candidate) -> str | None:
        with self.bench.history.database() as database:
            why = candidate.reason and holds.why_held(database, candidate.state, candidate.reason, self.rules)
            if why:
                holds.hold(database, candidate.node, why, time.time())
        return why or None

    @staticmethod
    def _close_faults(seat: Seat) -> Conclusion | None:
        """Closes the proven faults in the node's ledger, unless a new one has come."""
        if fresh := seat.agent.call("close", [fault.mark for fault in seat.look.faults]):
            return Conclusion(seat.node, "failed", f"a new fault: {open_fault(fresh[0]).finding.line()}")
        return None

    def _resume(self, candidate: Candidate) -> Conclusion:
        """Undrains inside the fence first: a hook that meets a fault from then on keeps it pending."""
        seat, node = candidate.seat, candidate.node
        assert seat.fence and candidate.reason
        seat.fence.open()
        if failure := self._close_faults(seat):
            return failure
        seat.fence.leave_open()
        reservations = self.bench.slurm.reservations()
        for marker in (*markers.claims(reservations), *markers.receipts(reservations)):
            if marker.node == node:
                with suppress(SlurmError):  # it runs out by itself
                    self.bench.slurm.delete_reservation(marker.name)
        if candidate.reason.is_repeat:
            self.bench.history.remark(node, REPEAT)
            return Conclusion(node, "resumed", "Slurm had drained it again for a job that the gate refused")
        checks = dict.fromkeys(fault.finding.check for fault in proof.open_faults(candidate.case))
        partners = dict.fromkeys(str(trial.partner(node)) for trial in candidate.paired)
        proven = f"{', '.join(checks)} proven gone" + (
            f", tested with {', '.join(partners)}" if partners else ""
        )
        return Conclusion(node, "resumed", "; ".join([proven, *candidate.remarks]))

    def _verdict(self, candidate: Candidate) -> Conclusion:
        seat, node = candidate.seat, candidate.node
        if not candidate.case.passive.failing:
            seat.examine()
            candidate.trials.append(ladder.passive(seat, candidate.baseline))
            self.bench.history.add_trials(candidate.trials[-1:])
        if gaps := [gap.why for gap in proof.gaps(candidate.case)]:
            more = [f"and {len(gaps) - _GAPS_SHOWN} more"] * (len(gaps) > _GAPS_SHOWN)
            unblemished = candidate.lonely and not any(trial.complaint(node) for trial in candidate.trials)
            why = "; ".join([*gaps[:_GAPS_SHOWN], *more, *candidate.remarks])
            if unblemished and candidate.obstacle:
                self.bench.history.remark(node, OBSTACLE, candidate.obstacle)
            return Conclusion(node, "untested" if unblemished else "failed", why)
        if not candidate.reason:
            return self._close_faults(seat) or Conclusion(
                node, "passed", "it stays drained, since the drain is not the gate's" if seat.fence else None
            )
        if why_held := self._hold(candidate):
            return Conclusion(node, "held", f"passed, but {why_held}")
        return self._resume(candidate)

    def _rail_verdicts(self, candidate: Candidate) -> list[RailVerdict]:
        node, verdicts = candidate.node, []
        doubted = {gap.rail for gap in proof.doubts(node, candidate.trials, proof.needs(candidate.case))}
        # A tool that crashed, or too few partners, says nothing against a rail.
        accused = {trial.rail for trial in candidate.paired if trial.is_evidence and trial.complaint(node)}
        for rail, best in ladder.best_figures(candidate.trials).get(node, {}).items():
            doubt = "suspect" if rail in accused else "undecided"
            verdict = "undecided" if best is None else doubt if rail in doubted else "proven"
            verdicts.append(RailVerdict(node, rail, verdict, best, candidate.seat.look.marks.get(rail)))
        return verdicts

    def _finish(self, candidate: Candidate, error: GateError | None = None) -> None:
        candidate.done = True
        try:
            conclusion = self._mishap(candidate.node, error) if error else self._verdict(candidate)
        except GateError as mishap:
            conclusion = self._mishap(candidate.node, mishap)
        self.team.conclude([conclusion], self._rail_verdicts(candidate))
        self.bench.give_back(candidate.seat)
        if conclusion.result == "resumed":
            self.bench.wait_for_pings([candidate.node])  # it may be the next one's partner

    def _finish_if_settled(self, candidate: Candidate) -> None:
        if not candidate.done and not candidate.wants_partner():
            self._finish(candidate)

    def _climb(self, candidates: Sequence[Candidate], a: Seat, b: Seat) -> None:
        steps, mishap = self.team.ladder(a, b), None
        rails = dict.fromkeys(rail for candidate in candidates for rail in candidate.rails())
        try:
            steps.climb(
                rails,
                lambda step, rail: any(candidate.lacks(step, rail) for candidate in candidates),
                [candidate.seat for candidate in candidates],
            )
        except GateError as error:
            mishap = error
        for candidate in candidates:
            candidate.trials += steps.trials
            if mishap and candidate.seat.agent.lost:
                self._finish(candidate, mishap)
            elif mishap:
                candidate.remarks.append(str(mishap))

    def _take_partner(self, candidate: Candidate, node: str | None) -> Seat | None:
        try:
            seat = self.bench.take_idle(node) if node else self._queue_for_partner(candidate)
        except GateError as error:
            candidate.lonely |= not node
            if isinstance(error, Refused):
                candidate.obstacle = f"no partner can be had: {error}"
            candidate.missed.update([node] if node else [])
            if not node or not isinstance(error, Unavailable):
                candidate.remarks.append(f"{node or 'no healthy partner'}: {error}")
            return None
        candidate.met.add(seat.node)
        if failing := seat.look.passive.failing:
            candidate.remarks.append(f"{seat.node} is no partner: {failing[0].line()}")
            self.bench.give_back(seat)
            return None
        return seat

    def _queue_for_partner(self, candidate: Candidate) -> Seat:
        strangers = [node for node in self.partners if node not in candidate.met and node != candidate.node]
        obstacles = self.bench.obstacles(strangers, plan.not_available)
        if len(obstacles) == len(strangers):
            raise Unavailable(
                f"profile {self.team.profile.name} has no {'other ' * bool(candidate.met)}node in service"
            )
        self.bench.tell(f"{candidate.node}: a partner's job is in the queue")
        return self.bench.take_next_free([node for node in strangers if node not in obstacles])

    def _play(self, pair: Match) -> None:
        candidate, partner = pair
        if isinstance(partner, Candidate):
            candidate.met.add(partner.node)
            partner.met.add(candidate.node)
            self._climb([candidate, partner], candidate.seat, partner.seat)
            self._finish_if_settled(partner)
        elif seat := self._take_partner(candidate, partner):
            try:
                self._climb([candidate], candidate.seat, seat)
            finally:
                self.bench.give_back(seat)
        if not candidate.done and (
            candidate.lonely or len(candidate.met | candidate.missed) > 2 * MOST_PARTNERS
        ):
            self._finish(candidate)
        self._finish_if_settled(candidate)

    def _without_idle_partner(self, candidate: Candidate) -> None:
        if candidate.needs_partner():
            self._play(Match(candidate, None))
        else:
            self._finish(candidate)

    def _settle(self, subjects: Sequence[Subject]) -> None:
        self._candidates = []
        try:
            each(self._arrive, subjects)
            while waiting := [candidate for candidate in self._candidates if not candidate.done]:
                if self.bench.stopping.is_set():
                    return
                waiting.sort(key=lambda candidate: candidate.node)
                # A node that has just been resumed is a partner too.
                if matches := match(waiting, self.bench.idle(self.partners)):
                    each(self._play, matches, self.rules.max_pairs)
                else:
                    each(self._without_idle_partner, waiting, self.rules.max_pairs)
        finally:
            each(lambda candidate: self.bench.give_back(candidate.seat), self._candidates)

    def run(self, subjects: Sequence[Subject]) -> None:
        at_once = 2 * self.rules.max_pairs
        for start in range(0, len(subjects), at_once):
            if not self.bench.stopping.is_set():
                self._settle(subjects[start : start + at_once])
