"""The table cables: the switch port at the far end of each InfiniBand cable, when it was last healthy."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from gate.store.fleet.rows import Database, insert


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
