"""The table cables: the switch port at the far end of each InfiniBand cable, when it was last healthy."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from gate.store.fleet.rows import Database, column, insert


class Cable(NamedTuple):
    switch_guid: str
    switch_name: str | None
    switch_lid: int | None
    switch_port: int


def note(database: Database, node: str, cables: Mapping[str, Cable], now: float) -> None:
    """A rail that is not given keeps its last far end: that is what a dead link is known by. Commits."""
    with database:
        for rail, cable in cables.items():
            insert(database, "cables", node=node, rail=rail, seen=now, **cable._asdict())


def noted(database: Database, node: str) -> dict[str, Cable]:
    rows = database.execute(f"SELECT rail, {', '.join(Cable._fields)} FROM cables WHERE node = ?", (node,))
    return {rail: Cable(*fields) for rail, *fields in rows}


def last_seen(database: Database, node: str, rail: str) -> tuple[Cable, float] | None:
    query = f"SELECT seen, {', '.join(Cable._fields)} FROM cables WHERE node = ? AND rail = ?"
    return next(((Cable(*fields), seen) for seen, *fields in database.execute(query, (node, rail))), None)


def neighbours(database: Database, node: str, cable: Cable, most: int) -> list[str]:
    """Other nodes on that switch that answered their last fetch."""
    query = """SELECT DISTINCT node FROM cables JOIN nodes USING (node)
        WHERE switch_guid = ? AND node != ? AND error IS NULL ORDER BY seen DESC LIMIT ?"""
    return column(database, query, cable.switch_guid, node, most)
