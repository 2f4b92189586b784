"""A node that has to prove itself: what it still needs, and whom it meets next."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gate.model.catalogue import ALL_RAILS, BANDWIDTH
from gate.model.sweep import Status
from gate.policy import proof
from gate.policy.proof import Case
from gate.policy.trials import Trial, by_partner
from gate.sweep.plan import NodeToProve
from gate.testbed import own_rails
from gate.testbed.protocol import MOST_PARTNERS, Lease

# Beyond those that it has to pass with, since a path can be unlucky and a partner bad.
_SPARE_PARTNERS = 2
# After so many of its own rails have not answered, the fabric is taken not to route between rails.
_MOST_UNREACHED = 2
_UNREACHED = "its own rails gave no answer: the fabric may not route between rails"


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
        self.own_rails: set[str] | None = None  # those that have stood in for a partner; None until tried
        self.remedied = False  # a reset or reboot has run, so only its proof is worth the time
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
        tried = {trial.partner(self.node) for trial in paired} - (self.own_rails or set())
        broke = {trial.partner(self.node) for trial in paired if not trial.measured}
        most = min(max(proof.needs(self.case).values(), default=1) + _SPARE_PARTNERS, MOST_PARTNERS)
        return (
            bool(gaps) and all(gap.rail is not None for gap in gaps) and len(tried) < most and len(broke) < 2
        )

    def wants_partner(self) -> bool:
        """A node whose fault needs no partner still has its rails tested, if one is at hand."""
        untested = not self.paired and BANDWIDTH in self.steps and bool(self.lease.reading.rails)
        return self.needs_partner() or (untested and not self.remedied and not proof.gaps(self.case))

    @property
    def exhausted(self) -> bool:
        return self.lonely or len(self.met | self.missed) > 2 * MOST_PARTNERS

    def open_rails(self) -> list[str]:
        """Those that still lack their proof."""
        lacking = {gap.rail for gap in proof.gaps(self.case)}
        return [rail for rail in self.lease.reading.rails if rail in lacking]

    def rails(self) -> list[str]:
        """Those to test next, the faulty ones first."""
        open_rails, every = self.open_rails(), list(self.lease.reading.rails)
        joint_failed = any(trial.why and (trial.step == ALL_RAILS or not trial.rail) for trial in self.paired)
        tested = {trial.rail for trial in self.paired}
        others = [rail for rail in every if rail not in open_rails and (joint_failed or rail not in tested)]
        return open_rails + others

    def meet(self, node: str) -> None:
        """With a real partner, it no longer matters that its own rails were of no use."""
        self.met.add(node)
        self.remarks = [remark for remark in self.remarks if remark != _UNREACHED]

    def lacks(self, step: str, rail: str) -> bool:
        """Whether this step has yet to pass on this rail with any partner."""
        results = by_partner(self.node, self.trials)
        keys = [(step, rail), *results.keys() & {(step, "")}]  # and its run on all rails, if it had one
        return any(all(trial.complaint(self.node) for trial in results.get(key, {}).values()) for key in keys)

    def meet_own_rails(self, test: Callable[[str, str], list[Trial]]) -> None:
        """Lets its other rails stand in for partners. Only a pass counts, since the way between may be at fault."""
        self.own_rails, unreached = set(), 0
        for rail in self.open_rails():
            before = list(self.trials)
            for other in own_rails.counterparts(self.lease.reading, rail):
                if rail not in self.open_rails():
                    break
                trials, name = test(rail, other), f"its own rail {other}"
                if not (bad := next((trial for trial in trials if not trial.passed), None)):
                    self.own_rails.add(name)
                    self.trials += [trial._replace(b=name) for trial in trials]
                elif bad is not trials[0] or bad.status is Status.OK:
                    self.remarks.append(f"rail {rail} with {name}: {bad.step} {bad.complaint(self.node)}")
                    self.trials = before
                    return
                elif (unreached := unreached + 1) == min(_MOST_UNREACHED, len(self.lease.reading.rails) - 1):
                    self.remarks.append(_UNREACHED)
                    return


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
