"""Keeps the database's list of the gate's drains in step with the journals and with Slurm."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Mapping
from typing import Any

from gate.model.cluster import NodeState
from gate.model.reason import decode
from gate.policy.ownership import HOOK_FAILURES, our_reason

_ADD = "INSERT OR IGNORE INTO drains VALUES (?, ?, ?, ?, ?, NULL)"


def note_recorded_drain(database: sqlite3.Connection, record: dict[str, Any]) -> None:
    """After a failed hook it is Slurm that drains, on the gate's behalf."""
    reason = decode(record["reason"]) if record["action"] in ("drained", "failed-hook") else None
    if reason:
        id = reason.fields.get("id", record["id"])
        database.execute(_ADD, (record["node"], id, reason.check, record["reason"], record["time"]))


def _end(database: sqlite3.Connection, node: str, since: float, now: float) -> float:
    """Nobody may have been watching: it was over by the next drain, or the start of the next job."""
    later = database.execute("SELECT min(since) FROM drains WHERE node = ? AND since > ?", (node, since))
    ends = min(now, later.fetchone()[0] or now)
    epilogs = "SELECT body FROM records WHERE node = ? AND time > ? AND hook = 'epilog' ORDER BY time"
    for (body,) in database.execute(epilogs, (node, since)):
        start = (json.loads(body).get("window") or {}).get("start") or 0
        if start > since:
            ends = min(ends, start)
            break
    return float(max(since, ends))


def _standing(database: sqlite3.Connection, state: NodeState, now: float) -> str | None:
    """The id of the drain of ours that Slurm shows, which is then on the list and open."""
    if reason := our_reason(state):
        id = reason.fields.get("id", "")
        database.execute(_ADD, (state.name, id, reason.check, state.reason, state.since or now))
        database.execute(
            "UPDATE drains SET ended = NULL WHERE node = ? AND id = ? AND ended IS NOT NULL", (state.name, id)
        )
        return id
    if state.drained and state.reason in HOOK_FAILURES:
        last = "SELECT id FROM records WHERE node = ? AND action = 'failed-hook' ORDER BY time DESC"
        return next((str(id) for (id,) in database.execute(last, (state.name,))), None)
    return None


def note_drains(database: sqlite3.Connection, node_states: Mapping[str, NodeState], now: float) -> None:
    """Leaves alone the nodes that are not given, and those that the sweep has undrained to test. Commits."""
    with database:
        standing = {name: _standing(database, state, now) for name, state in node_states.items()}
        unfenced = (
            "SELECT node, id, since FROM drains WHERE ended IS NULL AND node NOT IN (SELECT node FROM fences)"
        )
        for node, id, since in database.execute(unfenced).fetchall():
            if standing.get(node, id) != id:
                ended = _end(database, node, since, now)
                database.execute("UPDATE drains SET ended = ? WHERE node = ? AND id = ?", (ended, node, id))
