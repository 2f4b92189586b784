"""The table records: the nodes' journals."""

from __future__ import annotations

import json
from typing import Any

from gate.model.ledger import EVENT
from gate.store.fleet.rows import Database, column, horizon

# The condition of the index records_with_news, which SQLite uses only for a query that repeats it.
NEWS = "(suspect OR action != 'none')"


def last_doubted(database: Database, now: float | None = None) -> dict[str, float]:
    """When each node last became a suspect, or had a job's errors put off by the cap."""
    suspects = f"SELECT node, max(time) FROM records WHERE {NEWS} AND suspect AND time < ? GROUP BY node"
    doubted: dict[str, float] = dict(map(tuple, database.execute(suspects, (horizon(now),))))
    capped = f"""SELECT node, status FROM nodes WHERE status IS NOT NULL AND node IN (
        SELECT node FROM records WHERE {NEWS} AND action = 'capped')"""
    for node, text in database.execute(capped):
        for fault in json.loads(text)["faults"]:
            if fault["origin"] == EVENT and not fault["acted"] and fault["since"] < horizon(now):
                doubted[node] = max(fault["since"], doubted.get(node, 0))
    return doubted


def recorded_drains(database: Database, node: str) -> list[dict[str, Any]]:
    drains = "SELECT body FROM records WHERE node = ? AND action IN ('drained', 'failed-hook') ORDER BY time"
    return list(map(json.loads, column(database, drains, node)))
