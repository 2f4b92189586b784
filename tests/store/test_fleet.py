"""The fleet's database: its migrations, its clock, and that no SQL stands elsewhere."""

import ast
import re
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from gate.store.fleet import horizon, open_database
from gate.store.fleet.rows import insert
from gate.store.fleet.schema import MIGRATIONS
from gate.store.fleet.sweeps import last_ends

ROOT = Path(__file__).resolve().parents[2]
SQL = re.compile(
    r"\b(SELECT|INSERT (OR|INTO)|DELETE FROM|UPDATE \w+ SET|PRAGMA|CREATE TABLE|WHERE|ORDER BY)\b"
)


@pytest.fixture
def released(tmp_path):
    return str(shutil.copy(ROOT / "tests/released/5080e20/fleet.db", tmp_path))


def layout(path):
    """The version, and each table's columns."""
    with closing(sqlite3.connect(path)) as database:
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        columns = {name: database.execute(f"PRAGMA table_info({name})").fetchall() for (name,) in tables}
        return database.execute("PRAGMA user_version").fetchone()[0], columns


def test_a_writer_adds_tables_to_a_released_database_and_changes_none(released, tmp_path):
    _, before = layout(released)
    for path in (released, released, str(tmp_path / "new.db")):
        with open_database(path, write=True):
            pass
        version, after = layout(path)
        assert version == 1
        assert after.keys() - before.keys() - {"sqlite_sequence"} == MIGRATIONS.keys()
        assert {name: after[name] for name in before} == before
    assert layout(released) == layout(tmp_path / "new.db")


def test_a_reader_finds_the_added_tables_empty_and_writes_nothing(released):
    before = Path(released).read_bytes()
    with open_database(released) as database:
        assert not any(database.execute(f"SELECT * FROM {table}").fetchall() for table in MIGRATIONS)
    assert Path(released).read_bytes() == before


def test_a_sweep_dated_in_the_future_is_not_the_last(tmp_path):
    now = time.time()
    with open_database(str(tmp_path / "fleet.db"), write=True) as database:
        for ended in (horizon(now) + 60, now, None):
            insert(database, "sweeps", kind="patrol", started=0, ended=ended)
        assert last_ends(database, now) == {"patrol": now}


def test_no_sql_stands_outside_the_store():
    paths = (path for path in (ROOT / "gate").rglob("*.py") if ROOT / "gate/store/fleet" not in path.parents)
    found = [
        (path.name, node.value)
        for path in paths
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and SQL.search(node.value)
    ]
    assert [(name, text) for name, text in found if text != "WHERE"] == []  # that word also heads a column
