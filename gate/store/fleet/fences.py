"""The table fences: what it takes to put a fenced node's drain back, wherever its sweep is killed."""

from __future__ import annotations

import json
from typing import NamedTuple

from gate.store.fleet.rows import Database, column

_BODY_VERSION = 1


class SavedFence(NamedTuple):
    node: str
    reservation: str
    reason: str
    since: float
    is_open: bool  # the drain may be missing through the sweep's doing
    proven: bool


def save(database: Database, fence: SavedFence) -> None:
    """A fence that is there already keeps its reservation and its time."""
    body = json.dumps({"version": _BODY_VERSION, "open": fence.is_open, "proven": fence.proven})
    database.execute(
        "INSERT INTO fences (node, reservation, reason, since, body) VALUES (?, ?, ?, ?, ?)"
        " ON CONFLICT (node) DO UPDATE SET reason = excluded.reason, body = excluded.body",
        (fence.node, fence.reservation, fence.reason, fence.since, body),
    )


def saved(database: Database, node: str) -> SavedFence | None:
    query = "SELECT reservation, reason, since, body FROM fences WHERE node = ?"
    for reservation, reason, since, text in database.execute(query, (node,)):
        body = json.loads(text or "{}")
        return SavedFence(node, reservation, reason, since, body.get("open", True), body.get("proven", True))
    return None


def fenced_nodes(database: Database) -> list[str]:
    return column(database, "SELECT node FROM fences")


def remove(database: Database, node: str) -> None:
    database.execute("DELETE FROM fences WHERE node = ?", (node,))
