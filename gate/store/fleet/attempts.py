"""The table attempts: each step of a remedy, stored before it is taken."""

from __future__ import annotations

from gate.model.remedy import Attempt, AttemptResult
from gate.store.fleet.rows import Database, insert, select


def add(database: Database, attempt: Attempt) -> Attempt:
    """Returns it with its id."""
    return attempt._replace(id=insert(database, "attempts", **attempt._asdict()))


def finish(database: Database, attempt: Attempt, result: AttemptResult, text: str, now: float) -> None:
    query = "UPDATE attempts SET result = ?, text = ?, ended = ? WHERE id = ?"
    database.execute(query, (result, text, now, attempt.id))


def of_node(database: Database, node: str) -> list[Attempt]:
    """The oldest first, as in the other lists."""
    return select(database, Attempt, "attempts WHERE node = ? ORDER BY id", node)


def since(database: Database, time: float) -> list[Attempt]:
    return select(database, Attempt, "attempts WHERE time >= ? ORDER BY id", time)


def under_way(database: Database) -> list[Attempt]:
    return select(database, Attempt, "attempts WHERE result = 'started' ORDER BY id")
