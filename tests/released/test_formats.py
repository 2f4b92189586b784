"""What release 5080e20 has stored opens whole.

Its own commands wrote the files, in the Slurm lab. Only the lab's folder was replaced in the database's commands.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from gate.config.cluster import load
from gate.model.job import Job
from gate.model.reason import decode, encode
from gate.store.fleet import open_database
from gate.store.journal import Journal
from gate.store.ledger import LedgerFile
from gate.store.snapshots import Snapshots
from tests.lab.subject import gate


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(Path(__file__).with_name("5080e20"), tmp_path / "stored"))


def test_the_config(stored):
    settings = load(str(stored / "gate.toml")).settings_for("n3")
    assert settings.enforcing
    assert [gpu.address for gpu in settings.profile.gpus] == ["0000:13:00.0", "0000:23:00.0"]
    assert [(rail.address, rail.rate, rail.links[0]) for rail in settings.profile.rails] == [
        ("0000:14:00.0", 400, (32, 16)),
        ("0000:24:00.0", 400, (32, 16)),
    ]


def test_the_reason(stored):
    text = (stored / "reason.txt").read_text().strip()
    line = "link.errors mlx5_1 0000:24:00.0 rail 1: symbol_error rose by 5000; the limit is 100"
    assert decode(text).finding().line() == line
    assert decode(text).finding()[3:5] == ("symbol_error+5000", "under-100")
    assert encode(decode(text)) == text


def test_the_journal(stored):
    written = [json.loads(path.read_text()) for path in stored.glob("state/journal/*/*")]
    assert list(Journal(str(stored / "state")).records()) == sorted(written, key=lambda each: each["time"])
    run = gate("history", "--state-dir", stored / "state")
    assert (run.code, run.err) == (0, "")
    assert all(record["id"] in run.out for record in written) and len(written) == 4


def test_the_ledger_keeps_all_that_it_held_when_it_is_written_again(stored):
    path = stored / "state/ledger.json"
    written, file = json.loads(path.read_text()), LedgerFile(str(path.parent))
    assert [(fault.finding.check, fault.acted) for fault in file.read().faults] == [
        ("link.errors", True),
        ("gpu.xid", True),
    ]
    file.change(lambda ledger: setattr(ledger, "sequence", 7))
    assert not file.problem
    assert json.loads(path.read_text()).items() >= {**written, "sequence": 7}.items()


def test_the_snapshot(stored):
    (path,) = stored.glob("state/snapshots/*")
    written = json.loads(path.read_text())
    taken = Snapshots(str(stored / "state")).take(Job(path.name.partition(".")[0], 0, False, None, False))
    assert written["counters"] and taken.items() >= written.items()


def rows(database):
    tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
    return {table: list(map(tuple, database.execute(f"SELECT * FROM {table}"))) for table in tables}


@pytest.mark.parametrize("write", [False, True])
def test_the_fleet_database(stored, write):
    with closing(sqlite3.connect(stored / "fleet.db")) as database:
        written = rows(database)
    assert all(written[table] for table in ("nodes", "records", "drains", "tests", "rails", "outcomes"))
    with open_database(str(stored / "fleet.db"), write) as database:
        assert rows(database).items() >= written.items()
        # The released code must still open it, after a step back.
        assert database.execute("PRAGMA user_version").fetchone()[0] == 1


def test_the_capture(stored):
    run = gate("check", "--json", "--root", stored / "capture.tar.gz")
    document = json.loads(run.out)
    assert (document["verdict"], document["checked"]) == ("pass", {"gpus": 2, "rails": 2, "ports": 3})
