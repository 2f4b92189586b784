"""Opens the fleet's database, and creates or migrates it on the way."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from urllib.parse import quote

from gate import files
from gate.model.errors import GateError
from gate.store.fleet.damage import is_damage, report_damage
from gate.store.fleet.rows import Database, column, transaction, value
from gate.store.fleet.schema import DATABASE_VERSION, MIGRATIONS, SCHEMA

DatabaseError = sqlite3.Error
BUSY_SECONDS = 60


def _migrate(database: Database, write: bool) -> None:
    """Adds the tables that the file lacks. A reader gets empty ones in memory."""
    present = column(database, "SELECT name FROM sqlite_master")
    if not (lacking := [table for table in MIGRATIONS if table not in present]):
        return
    database.execute("PRAGMA temp_store = MEMORY")
    with transaction(database) if write else nullcontext():
        for table in lacking:
            database.execute(
                f"CREATE {'' if write else 'TEMP'} TABLE IF NOT EXISTS {table} ({MIGRATIONS[table]})"
            )


def _prepare(database: Database, path: str, write: bool) -> None:
    def version() -> int:
        return int(value(database, "PRAGMA user_version"))

    if write and not version():
        with transaction(database):
            for statement in [] if version() else SCHEMA.split(";\n"):
                database.execute(statement)
            database.execute(f"PRAGMA user_version = {DATABASE_VERSION}")
    if version() != DATABASE_VERSION:
        raise GateError(
            f"{path}: the database has version {version()}, and this release reads {DATABASE_VERSION}"
        )
    _migrate(database, write)


@contextmanager
def open_database(path: str, write: bool = False) -> Iterator[Database]:
    """Opens the database. A writer commits with "with database:". Raises GateError for any failure.

    There is no write-ahead log, since a reader of one needs write access to the folder.
    """
    try:
        if write:
            files.make_folder(os.path.dirname(path))
            if not os.path.exists(path):
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o640))
        else:
            os.close(os.open(path, os.O_RDONLY))  # for the cause, which SQLite does not give
    except OSError as error:
        raise GateError(f"{path}: {error.strerror}") from None
    address = f"file:{quote(path)}?mode=rw"  # read-only for whoever may not write the file
    try:
        with closing(sqlite3.connect(address, timeout=BUSY_SECONDS, uri=True)) as database:
            database.row_factory = sqlite3.Row
            _prepare(database, path, write)
            yield database
    except (sqlite3.Error, ValueError) as error:
        if isinstance(error, ValueError) and not is_damage(error):
            raise
        raise failure(path, error) from None


def may_write(path: str) -> bool:
    """SQLite needs the folder too, for its journal."""
    folder = os.path.dirname(path)
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    return os.access(folder, os.W_OK) and (os.access(path, os.W_OK) or not os.path.exists(path))


def failure(path: str, error: Exception) -> GateError:
    """What to tell the user about an error of the database. For damage, that includes the remedy."""
    return report_damage(path, error) if is_damage(error) else GateError(f"{path}: {error}")


def wait_at_most(database: Database, seconds: int) -> None:
    """Shortens the wait for another writer."""
    database.execute(f"PRAGMA busy_timeout = {seconds * 1000}")
