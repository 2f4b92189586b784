"""Nodes in service with something against them: suspects, and faults for which the gate did not drain."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gate.model.finding import DRAINING, Finding
from gate.report.documents import Fault, Latest
from gate.report.sources import Sources
from gate.report.views.entry import fault_fields
from gate.report.views.recovery import OBSERVED, WAITING, LaterEvidence
from gate.store.fleet import outcomes
from gate.store.fleet.records import SUSPECTS, Kind, count_news

# How far back an open fault is looked for, behind a later one that has gone.
_MOST_RECORDS = 100
_NOT_DRAINED = {"capped": "over the cap", "pending": "the drain is pending"}


class _Watched(NamedTuple):
    """A node in service with recent records of one kind."""

    sources: Sources
    node: str
    kind: Kind
    times: int

    def records(self) -> Iterator[LaterEvidence]:
        """The latest first. Those that a wrong clock has dated in the future come last."""
        for record in self.sources.latest(self.node, self.kind, self.sources.recent, _MOST_RECORDS):
            yield LaterEvidence(self.sources, self.node, record)

    def sighting(self, later: LaterEvidence, finding: Finding, gone: Latest | None = None) -> Fault:
        record = later.record
        dated = self.sources.dated(record.get("first_seen") or record["time"])
        if later.misdated:
            dated["age"] = None
        return {
            "node": self.node,
            **fault_fields(self.sources, self.node, finding),
            **dated,
            "job": record["job"],
            "times": self.times,
            "gone": gone,
        }

    def faults(self) -> Iterator[tuple[LaterEvidence, Finding, Latest | None]]:
        """Each fault once, with its latest record and its end. The latest comes first."""
        seen = set()
        for later in self.records():
            for finding in map(Finding.from_json, later.record["findings"]):
                if finding.severity in DRAINING and finding.key not in seen:
                    seen.add(finding.key)
                    yield later, finding, later.end_of(finding)


def _watched(sources: Sources, kind: Kind) -> Iterator[_Watched]:
    for node, times in (sources.ask(count_news, kind, sources.recent) or {}).items():
        state = sources.fleet.nodes.get(node)
        if not (state and state.drained):
            yield _Watched(sources, node, kind, times)


def observed(sources: Sources) -> Iterator[Fault]:
    """What observe mode, or gate pause, kept the gate from draining.

    That is each node's latest fault, and if it has gone, also the latest that has not.
    """
    for node in _watched(sources, OBSERVED):
        for place, (later, finding, gone) in enumerate(node.faults()):
            if not gone:
                yield node.sighting(later, finding)
                break
            if place == 0 and not later.misdated:
                yield node.sighting(later, finding, gone)


def spared(sources: Sources) -> Iterator[Fault]:
    """Each node's latest fault that still waits for its drain."""
    for node in _watched(sources, WAITING):
        for later, finding, gone in node.faults():
            if not gone and not later.only_observed():
                action = later.record["action"]
                yield {**node.sighting(later, finding), "action": action, "why": _NOT_DRAINED[action]}
                break


def _sweeps_suspects(sources: Sources) -> Iterator[Fault]:
    for node, sweep, time, _, why in sources.ask(outcomes.suspects) or ():
        state = sources.fleet.nodes.get(node)
        if state and state.drained:
            continue
        findings = [
            Finding("link.bandwidth", None, None, _gbps(row.value), _gbps(row.expected), rail=row.rail)
            for row in sources.ask(outcomes.doubted_rails, node, sweep) or ()
            if row.verdict in ("suspect", "blamed")
        ]
        seen = Fault(job=None, times=1, gone=None, by="sweep", why=why)
        for finding in findings or (None,):
            yield {"node": node, **fault_fields(sources, node, finding), **sources.dated(time), **seen}


def _gbps(figure: float | None) -> str:
    return "none" if figure is None else f"{figure:.0f}Gb/s"


def suspects(sources: Sources) -> Iterator[Fault]:
    """Until a sweep has passed the node."""
    for node in _watched(sources, SUSPECTS):
        later = next(node.records(), None)
        if later and not later.passed():
            for finding in map(Finding.from_json, later.record["findings"]):
                if finding.suspect:
                    yield {**node.sighting(later, finding), "by": later.record["hook"], "why": None}
    yield from _sweeps_suspects(sources)
