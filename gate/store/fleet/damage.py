"""Tells damage to the fleet's database from its other failures, such as a lock or a full disk."""

from __future__ import annotations

import json
import sqlite3
from contextlib import suppress

from gate import files
from gate.model.errors import GateError

REMEDY = "gate-sweep --drained --check-database"
# Before 3.11, Python does not give SQLite's error code, and these two have no class of their own.
_UNREADABLE = ("Could not decode to UTF-8", "unsupported file format")
_JSON_COLUMNS = {
    "nodes": ("cursor", "status"),
    "records": ("body",),
    "sweeps": ("body",),
    "tests": ("body",),
    "fences": ("body",),
}


class DamagedDatabase(GateError):
    """The file's content is wrong, so that no retry can help."""

    def __init__(self, path: str, cause: str) -> None:
        self.fact = f"{path} is damaged ({cause})"
        super().__init__(f"{self.fact}; as root, {REMEDY} sets it aside and starts a new one")


def is_damage(error: Exception) -> bool:
    """Whether this error, met while using the database, shows that the file is damaged."""
    if isinstance(error, json.JSONDecodeError):
        return "\0" in error.doc  # a blank page at the end of a long text, which SQLite cannot notice
    if isinstance(error, sqlite3.OperationalError):
        return str(error).startswith(_UNREADABLE)
    return type(error) is sqlite3.DatabaseError


def flag_path(path: str) -> str:
    """A file that asks the next sweep to check the whole database."""
    return f"{path}.check"


def report_damage(path: str, error: Exception) -> DamagedDatabase:
    """Flags the database, if the caller may, and returns the error to raise."""
    with suppress(OSError):
        files.write_text(flag_path(path), "")
    cause = str(error) if type(error) is sqlite3.DatabaseError else "a stored value is garbled"
    return DamagedDatabase(path, cause)


def read_through(database: sqlite3.Connection) -> None:
    """Reads every page and every JSON text. Raises sqlite3.DatabaseError at the first that is wrong."""
    (verdict,) = database.execute("PRAGMA integrity_check(1)").fetchone()
    if verdict != "ok":
        raise sqlite3.DatabaseError(verdict.splitlines()[-1])
    for table, columns in _JSON_COLUMNS.items():
        for row in database.execute(f"SELECT {', '.join(columns)} FROM {table}"):
            try:
                for text in filter(None, row):
                    json.loads(text)
            except (TypeError, ValueError):
                raise sqlite3.DatabaseError(f"a row of {table} is garbled") from None
