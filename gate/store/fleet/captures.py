"""The table captures: each node's latest archives of gate capture."""

from __future__ import annotations

from gate.store.fleet.rows import Database, column, insert, value

_KEPT = 4


def keep(database: Database, node: str, when: float, verdict: str, archive: bytes) -> None:
    """Adds one, drops the oldest beyond a few, and commits."""
    with database:
        insert(database, "captures", node=node, time=when, verdict=verdict, archive=archive)
        surplus = "SELECT rowid FROM captures WHERE node = ? ORDER BY time DESC LIMIT -1 OFFSET ?"
        database.execute(f"DELETE FROM captures WHERE rowid IN ({surplus})", (node, _KEPT))


def healthy_archive(database: Database, node: str, before: float) -> bytes | None:
    query = (
        "SELECT archive FROM captures WHERE node = ? AND time <= ? AND verdict != 'fail' ORDER BY time DESC"
    )
    archive: bytes | None = value(database, query, node, before)
    return archive


def captured_nodes(database: Database, start: float, end: float) -> set[str]:
    return set(column(database, "SELECT node FROM captures WHERE time BETWEEN ? AND ?", start, end))
