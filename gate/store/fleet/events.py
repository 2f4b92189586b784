"""The tables events and told: what waits for on_event, and which changes have been made into events."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from gate.model.text import iso_time
from gate.store.fleet.rows import Database, first, insert, select, value


class Told(NamedTuple):
    """Something that has had its event."""

    kind: str
    subject: str = ""  # a node or a switch
    key: str = ""
    id: str = ""  # of its events
    is_open: bool = False  # a drain whose end is still to be told
    since: float = 0
    until: float = 0

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.kind, self.subject, self.key


class Waiting(NamedTuple):
    seq: int
    time: float
    body: str
    tries: int
    error: str | None


class Backlog(NamedTuple):
    """The first waiting event, on which the program has failed, and how many wait in all."""

    head: Waiting
    size: int

    def __str__(self) -> str:
        waiting = f"{self.size} events wait" if self.size > 1 else "1 event waits"
        return f"on_event fails, and {waiting} since {iso_time(self.head.time)}: {self.head.error}"


def told(database: Database) -> list[Told]:
    return select(database, Told, "told")


def set_told(database: Database, entries: Collection[Told]) -> None:
    if set(entries) != set(told(database)):
        database.execute("DELETE FROM told")
        for entry in entries:
            insert(database, "told", **entry._asdict())


def add(database: Database, bodies: Iterable[str], now: float) -> None:
    for body in bodies:
        insert(database, "events", time=now, body=body, tries=0)


def next_waiting(database: Database) -> Waiting | None:
    return first(database, Waiting, "events ORDER BY seq")


def note_try(database: Database, seq: int, error: str | None) -> None:
    """Drops the event if it was delivered, and commits."""
    with database:
        if error is None:
            database.execute("DELETE FROM events WHERE seq = ?", (seq,))
        else:
            database.execute("UPDATE events SET tries = tries + 1, error = ? WHERE seq = ?", (error, seq))


def backlog(database: Database) -> Backlog | None:
    head = next_waiting(database)
    return Backlog(head, value(database, "SELECT count(*) FROM events")) if head and head.error else None
