"""Finds out whether the fleet's database is damaged, and puts a new one in its place."""

from __future__ import annotations

import glob
import os
import sqlite3
import stat
import time
from contextlib import closing, suppress

from gate import files
from gate.store.fleet.connection import BUSY_SECONDS, open_database
from gate.store.fleet.damage import DamagedDatabase, flag_path, is_damage, read_through

# Reading a larger file takes seconds, for which every writer has to wait.
_SMALL_BYTES = 32 << 20
_ASIDE = ".damaged-"
# What no fetch brings back, and what a node's fate or a repair depends on.
_CARRIED_OVER = (
    "fences",
    "holds",
    "drains",
    "sightings",
    "cables",
    "former_cables",
    "link_losses",
    "outages",
    "attempts",
    "other_drains",
    "drain_times",
    "readings",
    "events",
    "told",
)


def find_damage(path: str, thorough: bool = False) -> DamagedDatabase | None:
    """Looks for damage; in a large file only if thorough, or flagged. Other failures raise GateError."""
    if not os.path.isfile(path) or not (size := os.path.getsize(path)):
        return None
    try:
        with open_database(path) as database:
            if thorough or size <= _SMALL_BYTES or os.path.exists(flag_path(path)):
                read_through(database)
    except DamagedDatabase as damage:
        return damage
    return None


def set_aside_files(path: str) -> list[str]:
    """The damaged databases that were once at this path."""
    return sorted(glob.glob(f"{glob.escape(os.path.realpath(path))}{_ASIDE}*"))


def _carry_over(old: sqlite3.Connection, new: sqlite3.Connection) -> None:
    """Copies each of these tables that can still be read whole."""
    for table in _CARRIED_OVER:
        try:
            rows = old.execute(f"SELECT * FROM {table}").fetchall()
        except (sqlite3.Error, ValueError):
            continue
        # A blank page can end a long text, and garbled rows can break the table's rules.
        if rows and not any("\0" in str(value) for row in rows for value in row):
            with suppress(sqlite3.IntegrityError), new:
                new.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)


def _unused_name(path: str) -> str:
    name = f"{path}{_ASIDE}{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
    while os.path.lexists(name):
        name += "+"
    return name


def replace(path: str) -> str:
    """Returns the damaged file's new name. Wherever this is killed, path has the old file or a whole new one.

    No sweep may be running, since it would lose the rows that it has written.
    """
    real = os.path.realpath(path)
    draft, status = real + files.DRAFT_SUFFIX, os.stat(real)
    with closing(sqlite3.connect(real, timeout=BUSY_SECONDS)) as old:
        try:
            old.execute("BEGIN IMMEDIATE")  # waits for a report's fetch, whose journal file goes by this path
        except sqlite3.Error as error:
            if not is_damage(error):
                raise
        files.remove(draft)
        with open_database(draft, write=True) as new:
            _carry_over(old, new)
        os.chown(draft, status.st_uid, status.st_gid)
        os.chmod(draft, stat.S_IMODE(status.st_mode))
        aside = _unused_name(real)
        os.link(real, aside)
        os.replace(draft, real)
    files.remove(flag_path(path))
    return aside
