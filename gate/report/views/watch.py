"""Nodes in service with something against them: suspects, and faults for which the gate did not drain."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import NamedTuple

from gate.model.finding import DRAINING, Finding
from gate.report.page import Document
from gate.report.sources import Sources
from gate.report.views.entry import fault_fields
from gate.report.views.recovery import LaterEvidence, horizon

# The first condition lets SQLite use the index of records with news.
_COUNTS = """
SELECT node, count(*) AS times FROM records INDEXED BY records_with_news
WHERE (suspect OR action != 'none') AND time > ? AND {} GROUP BY node"""
_RECORDS = (
    "SELECT body FROM records WHERE node = ? AND time > ? AND time <= ? AND {} ORDER BY time DESC LIMIT ?"
)
# How far back an open fault is looked for, behind a later one that has gone.
_MOST_RECORDS = 100
_NOT_DRAINED = {"capped": "over the cap", "pending": "the drain is pending"}


class _Watched(NamedTuple):
    """A node in service with recent records that meet a condition in SQL."""

    sources: Sources
    node: str
    condition: str
    times: int

    def records(self) -> Iterator[LaterEvidence]:
        """The latest first. Those that a wrong clock has dated in the future come last."""
        sources, query = self.sources, _RECORDS.format(self.condition)
        for span in ((sources.recent, horizon(sources)), (horizon(sources), float("inf"))):
            for row in sources.rows(query, self.node, *span, _MOST_RECORDS):
                yield LaterEvidence(sources, self.node, json.loads(row["body"]))

    def sighting(self, later: LaterEvidence, finding: Finding, gone: Document | None = None) -> Document:
        record = later.record
        dated = self.sources.dated(record.get("first_seen") or record["time"])
        return {
            "node": self.node,
            **fault_fields(self.sources, self.node, finding),
            **({**dated, "age": None} if later.misdated else dated),
            "job": record["job"],
            "times": self.times,
            "gone": gone,
        }

    def faults(self) -> Iterator[tuple[LaterEvidence, Finding, Document | None]]:
        """Each fault once, with its latest record and its end. The latest comes first."""
        seen = set()
        for later in self.records():
            for finding in map(Finding.from_json, later.record["findings"]):
                if finding.severity in DRAINING and finding.key not in seen:
                    seen.add(finding.key)
                    yield later, finding, later.end_of(finding)


def _watched(sources: Sources, condition: str) -> Iterator[_Watched]:
    for node, times in sources.rows(_COUNTS.format(condition), sources.recent):
        state = sources.fleet.nodes.get(node)
        if not (state and state.drained):
            yield _Watched(sources, node, condition, times)


def observed(sources: Sources) -> Iterator[Document]:
    """What observe mode, or gate pause, kept the gate from draining.

    That is each node's latest fault, and if it has gone, also the latest that has not.
    """
    for node in _watched(sources, "action IN ('observed', 'paused')"):
        for place, (later, finding, gone) in enumerate(node.faults()):
            if not gone:
                yield node.sighting(later, finding)
                break
            if place == 0 and not later.misdated:
                yield node.sighting(later, finding, gone)


def spared(sources: Sources) -> Iterator[Document]:
    """Each node's latest fault that still waits for its drain."""
    for node in _watched(sources, "action IN ('capped', 'pending')"):
        for later, finding, gone in node.faults():
            if not gone and not later.only_observed():
                action = later.record["action"]
                yield {**node.sighting(later, finding), "action": action, "why": _NOT_DRAINED[action]}
                break


def _sweeps_suspects(sources: Sources) -> Iterator[Document]:
    query = """
        SELECT * FROM outcomes o WHERE result = 'suspect' AND NOT EXISTS (
            SELECT 1 FROM outcomes WHERE node = o.node AND sweep > o.sweep AND result != 'untested')"""
    doubtful = "SELECT * FROM rails WHERE node = ? AND +sweep = ? AND verdict IN ('suspect', 'blamed')"
    for outcome in sources.rows(query):
        node, state = outcome["node"], sources.fleet.nodes.get(outcome["node"])
        if state and state.drained:
            continue
        findings = [
            Finding(
                "link.bandwidth", None, None, _gbps(row["value"]), _gbps(row["expected"]), rail=row["rail"]
            )
            for row in sources.rows(doubtful, node, outcome["sweep"])
        ]
        seen = {
            **sources.dated(outcome["time"]),
            "job": None,
            "times": 1,
            "gone": None,
            "by": "sweep",
            "why": outcome["why"],
        }
        for finding in findings or (None,):
            yield {"node": node, **fault_fields(sources, node, finding), **seen}


def _gbps(figure: float | None) -> str:
    return "none" if figure is None else f"{figure:.0f}Gb/s"


def suspects(sources: Sources) -> Iterator[Document]:
    """Until a sweep has passed the node."""
    for node in _watched(sources, "suspect"):
        later = next(node.records(), None)
        if later and not later.passed():
            for finding in map(Finding.from_json, later.record["findings"]):
                if finding.suspect:
                    yield {**node.sighting(later, finding), "by": later.record["hook"], "why": None}
    yield from _sweeps_suspects(sources)
