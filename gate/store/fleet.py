"""The fleet's database: the nodes' journals as fetched, and all that the sweep has measured and decided."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from urllib.parse import quote

from gate import files
from gate.model.errors import GateError
from gate.store.damage import is_damage, report_damage

DATABASE_VERSION = 1
_BUSY_SECONDS = 60
# Times are seconds since the epoch. A body is JSON.
_SCHEMA = """
-- What the last fetch from each node gave. status holds its checks and open faults at that moment.
CREATE TABLE nodes (node TEXT PRIMARY KEY, tried REAL, fetched REAL, error TEXT, cursor TEXT, status TEXT);

-- The nodes' journal records.
CREATE TABLE records (
    node TEXT NOT NULL, time REAL NOT NULL, id TEXT NOT NULL, hook TEXT NOT NULL, job TEXT,
    verdict TEXT NOT NULL, action TEXT NOT NULL, suspect INTEGER NOT NULL, body TEXT NOT NULL,
    PRIMARY KEY (node, time, id));
CREATE INDEX records_by_job ON records (job);
CREATE INDEX records_with_news ON records (time) WHERE suspect OR action != 'none';

-- Each drain of ours, from a journal or from Slurm. id is the one in its reason; ended is null while it lasts.
CREATE TABLE drains (
    node TEXT NOT NULL, id TEXT NOT NULL, "check" TEXT NOT NULL, reason TEXT NOT NULL,
    since REAL NOT NULL, ended REAL, PRIMARY KEY (node, id));

-- kind is patrol, drained or nodes. ended is null for one that runs or was killed.
CREATE TABLE sweeps (id INTEGER PRIMARY KEY, kind TEXT NOT NULL, started REAL NOT NULL, ended REAL, body TEXT);

-- One run of a tool from a to b, or on a alone. step is passive, bandwidth, latency, all-rails, gpu-memory,
-- gpu-copy or nccl. status is a probe's, and passed says whether the figure and the counters were good.
-- body holds the probe's result with the exact commands, and "deltas": both ends' counters by node.
CREATE TABLE tests (
    sweep INTEGER NOT NULL, time REAL NOT NULL, step TEXT NOT NULL, a TEXT NOT NULL, b TEXT, rail TEXT, gpu TEXT,
    status TEXT NOT NULL, passed INTEGER NOT NULL, value REAL, expected REAL, unit TEXT, body TEXT NOT NULL);
CREATE INDEX tests_by_a ON tests (a, time);
CREATE INDEX tests_by_b ON tests (b, time);
CREATE INDEX tests_by_sweep ON tests (sweep);

-- What a sweep concluded for a rail of a node: proven, blamed, suspect or undecided, and its best Gb/s.
CREATE TABLE rails (
    node TEXT NOT NULL, rail TEXT NOT NULL, sweep INTEGER NOT NULL, time REAL NOT NULL,
    verdict TEXT NOT NULL, value REAL, expected REAL, PRIMARY KEY (node, rail, sweep));
CREATE INDEX rails_by_sweep ON rails (sweep);

-- What a sweep concluded for a node: resumed, passed, drained, suspect, undecided, failed, held or untested.
CREATE TABLE outcomes (
    node TEXT NOT NULL, sweep INTEGER NOT NULL, time REAL NOT NULL, result TEXT NOT NULL, why TEXT,
    PRIMARY KEY (node, sweep));

-- A node that waits for a person. released is null until gate-sweep release.
CREATE TABLE holds (node TEXT PRIMARY KEY, since REAL NOT NULL, why TEXT NOT NULL, released REAL);

-- The reason of a node that the sweep has fenced, written before it undrains, so that the next can restore it.
CREATE TABLE fences (node TEXT PRIMARY KEY, reservation TEXT NOT NULL, reason TEXT NOT NULL, since REAL, body TEXT);

-- The far end of each InfiniBand cable, when it was last healthy.
CREATE TABLE cables (
    node TEXT NOT NULL, rail TEXT NOT NULL, seen REAL NOT NULL,
    switch_guid TEXT NOT NULL, switch_name TEXT, switch_lid INTEGER, switch_port INTEGER NOT NULL,
    PRIMARY KEY (node, rail));

-- Archives of gate capture, for comparing a node then and now.
CREATE TABLE captures (
    node TEXT NOT NULL, time REAL NOT NULL, verdict TEXT NOT NULL, archive BLOB NOT NULL, PRIMARY KEY (node, time));
"""
# Tables that version 1 may lack. A release that does not know them passes them over, so the version stays.
_ADDED_TABLES = (
    # The last reason that a drained node showed, other than in Slurm's own words. Those words themselves stand
    # here once the node has said that the drain is not the gate's.
    "sightings (node TEXT PRIMARY KEY, reason TEXT NOT NULL)",
    # More on an outcome. kind is obstacle (the site keeps the sweep from testing the node) or repeat (it was
    # resumed a second time for one drain).
    "remarks (node TEXT NOT NULL, sweep INTEGER NOT NULL, kind TEXT NOT NULL, text TEXT,"
    " PRIMARY KEY (node, sweep, kind))",
)


def _add_tables(database: sqlite3.Connection, write: bool) -> None:
    """A reader gets empty ones in memory."""
    present = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
    for table in (table for table in _ADDED_TABLES if table.split()[0] not in present):
        database.execute("PRAGMA temp_store = MEMORY")
        database.execute(f"CREATE {'' if write else 'TEMP'} TABLE IF NOT EXISTS {table}")


def _prepare(database: sqlite3.Connection, path: str, write: bool) -> None:
    def version() -> int:
        return int(database.execute("PRAGMA user_version").fetchone()[0])

    if write and not version():
        with database:
            database.execute("BEGIN IMMEDIATE")
            for statement in [] if version() else _SCHEMA.split(";\n"):
                database.execute(statement)
            database.execute(f"PRAGMA user_version = {DATABASE_VERSION}")
    if version() != DATABASE_VERSION:
        raise GateError(
            f"{path}: the database has version {version()}, and this release reads {DATABASE_VERSION}"
        )
    _add_tables(database, write)


@contextmanager
def open_database(path: str, write: bool = False) -> Iterator[sqlite3.Connection]:
    """Rows go by column name. A writer commits with "with database:". Raises GateError for any failure.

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
        with closing(sqlite3.connect(address, timeout=_BUSY_SECONDS, uri=True)) as database:
            database.row_factory = sqlite3.Row
            _prepare(database, path, write)
            yield database
    except (sqlite3.Error, ValueError) as error:
        if isinstance(error, ValueError) and not is_damage(error):
            raise
        raise failure(path, error) from None


def failure(path: str, error: Exception) -> GateError:
    """What to tell the user about an error of the database. For damage, that includes the remedy."""
    return report_damage(path, error) if is_damage(error) else GateError(f"{path}: {error}")
