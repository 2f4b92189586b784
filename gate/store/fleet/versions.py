"""The table versions: each node's kernel, drivers and firmware, as of its last fetch."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from gate.store.fleet.rows import Database, insert, select


class Version(NamedTuple):
    node: str
    part: str  # the kernel, a driver, or the firmware of one model of adapter
    version: str


def note(database: Database, node: str, versions: Iterable[Iterable[str]]) -> None:
    database.execute("DELETE FROM versions WHERE node = ?", (node,))
    for part, version in versions:
        insert(database, "versions", "IGNORE", node=node, part=part, version=version)


def of_all(database: Database) -> list[Version]:
    return list(select(database, Version, "versions"))
