"""What the queries share: the connection's type, the latest true time, and reading and writing rows."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

Database = sqlite3.Connection
Row = TypeVar("Row", bound=NamedTuple)
_CLOCK_SKEW = 3600
ALL = -1  # as a LIMIT


def horizon(now: float | None = None) -> float:
    """The latest time that a row can truly have. One dated later was written under a wrong clock."""
    return (now or time.time()) + _CLOCK_SKEW


def select(database: Database, kind: type[Row], source: str, *values: object) -> list[Row]:
    """The columns that kind has fields for. source is what follows FROM."""
    cursor = database.execute(f"SELECT [{'], ['.join(kind._fields)}] FROM {source}", values)
    cursor.row_factory = None  # plain tuples are faster, and a report reads half a million
    return list(map(kind._make, cursor))


def first(database: Database, kind: type[Row], source: str, *values: object) -> Row | None:
    return next(iter(select(database, kind, f"{source} LIMIT 1", *values)), None)


def column(database: Database, query: str, *values: object) -> list[Any]:
    return [row[0] for row in database.execute(query, values)]


def value(database: Database, query: str, *values: object) -> Any:
    """The first column of the first row, or None."""
    return next(database.execute(query, values), [None])[0]


def insert(database: Database, table: str, on_conflict: str = "REPLACE", /, **row: object) -> int | None:
    """Inserts one row by its columns' names, and returns its id."""
    columns, places = "], [".join(row), ", ".join("?" * len(row))
    query = f"INSERT OR {on_conflict} INTO {table} ([{columns}]) VALUES ({places})"
    return database.execute(query, tuple(row.values())).lastrowid


@contextmanager
def transaction(database: Database) -> Iterator[None]:
    """Commits all or nothing. No other writer comes between what it reads and what it writes."""
    with database:
        database.execute("BEGIN IMMEDIATE")
        yield
