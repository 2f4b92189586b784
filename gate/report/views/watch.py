"""Nodes in service with something against them: suspects, and faults for which the gate did not drain."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterator

from gate.model.finding import DRAINING, Finding
from gate.report.page import Document
from gate.report.sources import Sources
from gate.report.views.entry import fault_fields

# The first condition lets SQLite use the index of records with news. body is that of the latest record.
_LATEST = """
SELECT node, max(time) AS time, min(time) AS first, count(*) AS times, body
FROM records INDEXED BY records_with_news
WHERE (suspect OR action != 'none') AND time > ? AND {} GROUP BY node"""
_NOT_DRAINED = {"capped": "over the cap", "pending": "the drain is pending"}


def _latest(sources: Sources, condition: str) -> Iterator[tuple[sqlite3.Row, Document]]:
    for row in sources.rows(_LATEST.format(condition), sources.recent):
        state = sources.fleet.nodes.get(row["node"])
        if not (state and state.drained):
            yield row, json.loads(row["body"])


def _sighting(sources: Sources, row: sqlite3.Row, record: Document, finding: Document) -> Document:
    return {
        "node": row["node"],
        **fault_fields(sources, row["node"], Finding.from_json(finding)),
        **sources.dated(record.get("first_seen") or row["time"]),
        "job": record["job"],
        "times": row["times"],
    }


def _failing(record: Document) -> list[Document]:
    return [finding for finding in record["findings"] if finding["severity"] in DRAINING][:1]


def _cleared(sources: Sources, node: str, since: float) -> bool:
    query = "SELECT 1 FROM outcomes WHERE node = ? AND time > ? AND result IN ('passed', 'resumed')"
    return bool(sources.first(query, node, since))


def observed(sources: Sources) -> Iterator[Document]:
    """What observe mode, or gate pause, kept the gate from draining."""
    for row, record in _latest(sources, "action IN ('observed', 'paused')"):
        yield from (_sighting(sources, row, record, finding) for finding in _failing(record))


def spared(sources: Sources) -> Iterator[Document]:
    """Faults that still wait for their drain. The hooks record it when one is gone."""
    later = "SELECT 1 FROM records WHERE node = ? AND time > ? AND (verdict != 'fail' OR action = 'drained')"
    for row, record in _latest(sources, "action IN ('capped', 'pending')"):
        if not sources.first(later, row["node"], row["time"]):
            why = {"action": record["action"], "why": _NOT_DRAINED[record["action"]]}
            yield from ({**_sighting(sources, row, record, each), **why} for each in _failing(record))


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
            "by": "sweep",
            "why": outcome["why"],
        }
        for finding in findings or (None,):
            yield {"node": node, **fault_fields(sources, node, finding), **seen}


def _gbps(figure: float | None) -> str:
    return "none" if figure is None else f"{figure:.0f}Gb/s"


def suspects(sources: Sources) -> Iterator[Document]:
    """Until a sweep has passed the node."""
    for row, record in _latest(sources, "suspect"):
        if not _cleared(sources, row["node"], row["time"]):
            for finding in (finding for finding in record["findings"] if finding["suspect"]):
                yield {**_sighting(sources, row, record, finding), "by": record["hook"], "why": None}
    yield from _sweeps_suspects(sources)
