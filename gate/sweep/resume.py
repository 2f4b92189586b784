"""Concludes from a drained node's tests, and resumes it if they are its proof."""

from __future__ import annotations

import time
from contextlib import suppress

from gate.fleet.recabling import miscabling
from gate.model.catalogue import NVML, describe
from gate.model.errors import GateError
from gate.model.sweep import RailResult
from gate.model.text import first_few
from gate.policy import markers, proof
from gate.policy.trials import doubts, gpu_failures
from gate.probes.notices import steps_without_result
from gate.scheduler.commands import SlurmError
from gate.store.fleet import holds, outages
from gate.store.fleet.outcomes import BLIND, OBSTACLE, OUTAGE, REPEAT, Conclusion, RailVerdict
from gate.sweep.candidate import NodeUnderTest
from gate.sweep.context import ProfileContext
from gate.testbed import ladder
from gate.testbed.fence import Overruled
from gate.testbed.protocol import Lease, Refused, Unavailable
from gate.testbed.remote import AgentError

_GAPS_SHOWN = 4


def _close_or_fail(lease: Lease) -> Conclusion | None:
    """Closes the proven faults, or else gives the failure for one that has come since."""
    fresh = lease.close_faults()
    return Conclusion(lease.node, "failed", f"a new fault: {fresh[0].finding.line()}") if fresh else None


class Resumer:
    def __init__(self, context: ProfileContext) -> None:
        self.context, self.testbed, self.rules = context, context.testbed, context.testbed.rules

    def mishap(self, node: str, error: GateError) -> Conclusion:
        """Concludes from an error: failed, which backs off and calls for a remedy, only if the node may be at fault."""
        if isinstance(error, (Refused, AgentError)):
            self.testbed.history.remark(node, OBSTACLE, str(error))
        blameless = isinstance(error, (Unavailable, Overruled, SlurmError, AgentError))
        return Conclusion(
            node, "untested" if blameless or self.testbed.stopping.is_set() else "failed", str(error)
        )

    def _hold(self, candidate: NodeUnderTest) -> str | None:
        with self.testbed.history.database() as database:
            why = candidate.reason and holds.why_held(database, candidate.state, candidate.reason, self.rules)
            if why:
                holds.hold(database, candidate.node, why, time.time())
        return why or None

    def check_cables(self, candidate: NodeUnderTest) -> None:
        """Raises Refused if the repair has put a cable on a wrong leaf."""
        node, state, reason = candidate.node, candidate.state, candidate.reason
        with self.testbed.history.database() as database:
            since = holds.drained_since(database, state, reason) if reason else state.since or 0
            if why := miscabling(database, node, self.context.members, since):
                raise Refused(why)

    def _resume(self, candidate: NodeUnderTest) -> Conclusion:
        """Undrains inside the fence first: a hook that meets a fault from then on keeps it pending."""
        lease, node = candidate.lease, candidate.node
        assert lease.fence and candidate.reason
        with self.testbed.history.database() as database:
            since = holds.drained_since(database, candidate.state, candidate.reason)
            after_outage = outages.explains(database, node, candidate.reason, since)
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
        if after_outage:
            self.testbed.history.remark(node, OUTAGE)
        findings = [fault.finding for fault in proof.open_faults(candidate.case)]
        checks = dict.fromkeys(finding.check for finding in findings)
        partners = dict.fromkeys(str(trial.partner(node)) for trial in candidate.paired)
        tested = f", tested with {', '.join(partners)}" if partners else ""
        warning = {f.key: f.check for f in lease.reading.passive.findings if f.severity == "warn"}
        lowered = {warning.get(finding.key) for finding in findings}
        gone = [check for check in checks if check not in lowered]
        said = [f"{', '.join(gone)} proven gone"] if gone else []
        said += [f"{check} is still there, but only warns" for check in checks if check in lowered]
        proven = "; ".join(said) + tested
        return Conclusion(node, "resumed", "; ".join([proven, *candidate.remarks, *self._caveats(candidate)]))

    def _caveats(self, candidate: NodeUnderTest) -> list[str]:
        """What its pass does not cover. Blind counters stay in the report until a later test finds none."""
        node, trials, blind = candidate.node, candidate.trials, candidate.lease.reading.full_counters
        if blind:
            self.testbed.history.remark(node, BLIND)
        unjudged = {trial.step: None for trial in trials if self.context.peers.lacks_mark(trial)}
        alone = [f"{step} was not judged, for want of a mark and of peers" for step in unjudged]
        # Those of NVML say that a GPU is not well, though they do not drain.
        seen = candidate.lease.reading.passive.findings
        warned = [
            f"it warns of {f.line()}"
            for f in seen
            if f.severity == "warn" and describe(f.check).reads == NVML
        ]
        return [*blind, *warned[:_GAPS_SHOWN], *steps_without_result(node, trials), *alone]

    def _pass(self, candidate: NodeUnderTest) -> Conclusion:
        """Of a node that the gate has not drained."""
        lease = candidate.lease
        stays = ["it stays drained, since the drain is not the gate's"] if lease.fence else []
        why = "; ".join([*stays, *self._caveats(candidate)]) or None
        return Conclusion(
            lease.node, "suspect" if lease.reading.full_counters and not stays else "passed", why
        )

    def verdict(self, candidate: NodeUnderTest) -> Conclusion:
        lease, node = candidate.lease, candidate.node
        if not candidate.case.passive.failing:
            lease.examine()
            candidate.trials.append(ladder.passive_trial(lease, candidate.baseline))
            self.testbed.history.add_trials(candidate.trials[-1:])
        if gaps := [gap.why for gap in proof.gaps(candidate.case)]:
            unblemished = candidate.lonely and not any(trial.complaint(node) for trial in candidate.trials)
            why = "; ".join([*first_few(gaps, _GAPS_SHOWN), *candidate.remarks])
            if unblemished and candidate.obstacle:
                self.testbed.history.remark(node, OBSTACLE, candidate.obstacle)
            if missing := proof.missing_tools(candidate.case):
                self.testbed.history.remark(node, OBSTACLE, missing[0])
            if not lease.fence and gpu_failures(node, candidate.trials):
                return Conclusion(node, "suspect", why)
            return Conclusion(node, "untested" if unblemished else "failed", why)
        if not candidate.reason:
            return _close_or_fail(lease) or self._pass(candidate)
        if why_held := self._hold(candidate):
            return Conclusion(node, "held", f"passed, but {why_held}")
        return self._resume(candidate)

    def rail_verdicts(self, candidate: NodeUnderTest) -> list[RailVerdict]:
        node, verdicts = candidate.node, []
        doubted = {gap.rail for gap in doubts(node, candidate.trials, proof.needs(candidate.case))}
        # A tool that crashed, or too few partners, says nothing against a rail.
        accused = {trial.rail for trial in candidate.paired if trial.is_evidence and trial.complaint(node)}
        for rail, best in ladder.best_figures(candidate.trials).get(node, {}).items():
            doubt: RailResult = "suspect" if rail in accused else "undecided"
            verdict: RailResult = "undecided" if best is None else doubt if rail in doubted else "proven"
            verdicts.append(RailVerdict(node, rail, verdict, best, candidate.lease.reading.marks.get(rail)))
        return verdicts
