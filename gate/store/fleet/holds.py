"""The table holds. A node that is drained again and again waits for a person, however well it tests."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import NamedTuple

from gate.model.cluster import NodeState
from gate.model.reason import Reason, decode
from gate.model.sweep import SweepSettings
from gate.store.fleet import outages
from gate.store.fleet.fences import fenced_nodes
from gate.store.fleet.outcomes import resumes
from gate.store.fleet.rows import Database, column, first, horizon, insert, value


class Hold(NamedTuple):
    since: float
    why: str
    released: float | None


def of_node(database: Database, node: str) -> Hold | None:
    """The node's latest hold."""
    return first(database, Hold, "holds WHERE node = ?", node)


def drained_since(database: Database, state: NodeState, reason: Reason, now: float | None = None) -> float:
    """When the node's present drain began. Slurm's own time starts anew at every fence."""
    first = "SELECT since FROM drains WHERE node = ? AND id = ? AND since < ?"
    since = value(database, first, state.name, reason.id, horizon(now)) or state.since or 0
    return float(max([since if since < horizon(now) else 0, *resumes(database, state.name, now=now)]))


def why_held(
    database: Database, state: NodeState, reason: Reason, rules: SweepSettings, now: float | None = None
) -> str | None:
    """Why the node must wait for a person, if so. A release covers its present drain, and not the next."""
    node, since = state.name, drained_since(database, state, reason, now)
    released = "SELECT 1 FROM holds WHERE node = ? AND released BETWEEN ? AND ?"
    if reason.is_repeat or value(database, released, node, since, horizon(now)):
        return None
    if outages.explains(database, node, reason, since):
        return None
    start = (since or now or time.time()) - rules.hold_days * 86400
    others = "SELECT reason, since FROM drains WHERE node = ? AND id != ? AND since BETWEEN ? AND ?"
    listed = database.execute(others, (node, reason.id, start, horizon(now))).fetchall()
    earlier = sum(not outages.explains(database, node, decode(text), when) for text, when in listed)
    count = 1 + max(earlier, sum(when >= start for when in resumes(database, node, repeats=False, now=now)))
    if count < rules.hold_drains:
        return None
    return f"drained {count} times in {rules.hold_days:g} days; after a look at it: gate-sweep release {node}"


def hold(database: Database, node: str, why: str, now: float) -> None:
    database.execute("DELETE FROM holds WHERE node = ? AND released IS NOT NULL", (node,))
    insert(database, "holds", "IGNORE", node=node, since=now, why=why)


def release(database: Database, node: str, now: float) -> bool:
    held = "UPDATE holds SET released = ? WHERE node = ? AND released IS NULL"
    return bool(database.execute(held, (now, node)).rowcount)


def standing(database: Database, node: str) -> str | None:
    """Why a sweep has put the node on hold, if it still is."""
    return value(database, "SELECT why FROM holds WHERE node = ? AND released IS NULL", node) or None


def held(database: Database) -> list[str]:
    return column(database, "SELECT node FROM holds WHERE released IS NULL")


def release_resumed(database: Database, states: Mapping[str, NodeState], now: float) -> None:
    """Releases the held nodes that someone has resumed by hand."""
    fenced = fenced_nodes(database)
    for node in held(database):
        if node not in fenced and not (node in states and states[node].drained):
            release(database, node, now)
