"""A node that is drained again and again waits for a person, however well it tests."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Mapping

from gate.config.sweep import SweepSettings
from gate.model.cluster import NodeState
from gate.model.reason import Reason
from gate.sweep.history import horizon, resumes


def drained_since(
    database: sqlite3.Connection, state: NodeState, reason: Reason, now: float | None = None
) -> float:
    """Slurm's own time starts anew at every fence."""
    first = "SELECT since FROM drains WHERE node = ? AND id = ? AND since < ?"
    row = database.execute(first, (state.name, reason.fields.get("id", ""), horizon(now))).fetchone()
    since = row[0] if row else state.since or 0
    return float(max([since if since < horizon(now) else 0, *resumes(database, state.name, now=now)]))


def why_held(
    database: sqlite3.Connection,
    state: NodeState,
    reason: Reason,
    rules: SweepSettings,
    now: float | None = None,
) -> str | None:
    """A release covers the drain that the node is in, and not the next."""
    node, since = state.name, drained_since(database, state, reason, now)
    released = "SELECT 1 FROM holds WHERE node = ? AND released BETWEEN ? AND ?"
    if reason.is_repeat or database.execute(released, (node, since, horizon(now))).fetchone():
        return None
    start = (since or now or time.time()) - rules.hold_days * 86400
    others = "SELECT count(*) FROM drains WHERE node = ? AND id != ? AND since BETWEEN ? AND ?"
    earlier = database.execute(others, (node, reason.fields.get("id", ""), start, horizon(now))).fetchone()[0]
    count = 1 + max(earlier, sum(when >= start for when in resumes(database, node, repeats=False, now=now)))
    if count < rules.hold_drains:
        return None
    return f"drained {count} times in {rules.hold_days:g} days; after a look at it: gate-sweep release {node}"


def hold(database: sqlite3.Connection, node: str, why: str, now: float) -> None:
    database.execute("DELETE FROM holds WHERE node = ? AND released IS NOT NULL", (node,))
    database.execute("INSERT OR IGNORE INTO holds VALUES (?, ?, ?, NULL)", (node, now, why))


def release(database: sqlite3.Connection, node: str, now: float) -> bool:
    held = "UPDATE holds SET released = ? WHERE node = ? AND released IS NULL"
    return bool(database.execute(held, (now, node)).rowcount)


def held(database: sqlite3.Connection) -> list[str]:
    return [node for (node,) in database.execute("SELECT node FROM holds WHERE released IS NULL")]


def release_resumed(database: sqlite3.Connection, states: Mapping[str, NodeState], now: float) -> None:
    """Whoever resumes a node by hand has let go of it."""
    fenced = {node for (node,) in database.execute("SELECT node FROM fences")}
    for node in held(database):
        if node not in fenced and not (node in states and states[node].drained):
            release(database, node, now)
