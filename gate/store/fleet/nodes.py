"""The table nodes: what the last fetch from each node gave."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from gate.model.finding import DRAINING, Finding
from gate.store.fleet.rows import Database, horizon

# What a node said at the last fetch counts as its present state for this long.
_STATUS_SECONDS = 900


class Fetch(NamedTuple):
    """status is from the last fetch that worked, and error from the last that was tried."""

    fetched: float
    error: str | None
    status: dict[str, Any]


class Status(NamedTuple):
    failing: list[Finding]
    boot: str | None


def last_fetch(database: Database, node: str) -> Fetch | None:
    """None if the node has never given its state."""
    query = "SELECT fetched, error, status FROM nodes WHERE node = ? AND status IS NOT NULL"
    row = database.execute(query, (node,)).fetchone()
    return Fetch(row[0], row[1], json.loads(row[2])) if row else None


def status(database: Database, node: str, now: float) -> Status | None:
    """The node's present state, if it has just answered."""
    last = last_fetch(database, node)
    if not last or last.error is not None or not now - _STATUS_SECONDS <= last.fetched <= horizon(now):
        return None
    findings = map(Finding.from_json, last.status["check"]["findings"])
    return Status([finding for finding in findings if finding.severity in DRAINING], last.status.get("boot"))
