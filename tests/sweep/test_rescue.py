"""A damaged database. tests/slurm/test_sweep_damage.py has real sweeps; here they are stand-ins."""

import json
import os
import random
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest

from gate.admin import rescue
from gate.config.setup import Setup
from gate.model.errors import GateError
from gate.store.fleet import connection, open_database, replacement
from gate.store.fleet.damage import REMEDY, DamagedDatabase
from gate.sweep.plan import DRAINED, PATROL, SweepRequest

PAGE = 4096


class Head:
    """The sweep's host. Its database has a hold, and a status that spans several pages."""

    def __init__(self, folder):
        (folder / "gate.toml").touch()
        self.setup = Setup(str(folder / "gate.toml"), "/", str(folder), "head")
        self.path, self.alarms, self.kinds = folder / "fleet.db", [], []
        with open_database(str(self.path), write=True) as database, database:
            database.execute("INSERT INTO holds VALUES ('n1', 1, 'three drains', NULL)")
            database.execute(
                "INSERT INTO nodes (node, status) VALUES ('n1', ?)", (json.dumps("x" * 3 * PAGE),)
            )
            self.nodes_page = database.execute(
                "SELECT rootpage FROM sqlite_master WHERE name = 'nodes'"
            ).fetchone()[0]
        self.whole = self.path.read_bytes()

    def spoil(self, page, filling=b"\xff" * PAGE):
        self.path.write_bytes(self.whole[: (page - 1) * PAGE] + filling + self.whole[page * PAGE :])

    def read(self, order):
        self.kinds.append(order.kind)
        with open_database(str(self.path), write=True) as database:
            for (status,) in database.execute("SELECT status FROM nodes").fetchall():
                json.loads(status)
        return self.document("resumed")

    def document(self, result):
        lists = {key: [] for key in ("groups", "slow_rails", "cleared", "notes")}
        return {**lists, "kind": self.kinds[-1], "seconds": 1, "nodes": [{"node": "n1", "result": result}]}

    def sweep(self, work=None, thorough=False):
        return rescue.despite_damage(
            self.setup, SweepRequest(PATROL), work or self.read, self.alarms.append, thorough
        )

    def holds(self):
        with open_database(str(self.path)) as database:
            return [node for (node,) in database.execute("SELECT node FROM holds")]


@pytest.fixture
def head(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(rescue, "_OTHERS_SECONDS", 0)
    return Head(tmp_path)


@pytest.fixture
def large(monkeypatch):
    """Too large for every sweep to read it whole."""
    monkeypatch.setattr(replacement, "_SMALL_BYTES", 0)


DAMAGE = {
    "garbage": lambda head: head.path.write_text("not a database, " * 99),
    "truncated": lambda head: head.path.write_bytes(head.whole[: len(head.whole) // 2]),
    "a-page": lambda head: head.spoil(head.nodes_page),
    "the-end-of-a-text": lambda head: head.spoil(len(head.whole) // PAGE, bytes(PAGE)),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_command_names_the_cause_and_the_remedy(head, kind):
    DAMAGE[kind](head)
    with pytest.raises(
        DamagedDatabase, match=rf"fleet.db is damaged \(.+\); as root, {REMEDY} sets it aside"
    ):
        head.read(SweepRequest(DRAINED))


@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize("kind", DAMAGE)
def test_the_sweep_sets_it_aside_and_goes_on(head, request, kind, size):
    if size == "large":
        request.getfixturevalue("large")
    DAMAGE[kind](head)
    head.path.chmod(0o660)
    damaged = head.path.read_bytes()
    document = head.sweep()
    (alarm,) = head.alarms
    assert Path(document["set_aside"]).read_bytes() == damaged and document["set_aside"] in alarm
    assert head.holds() == (["n1"] if kind in ("a-page", "the-end-of-a-text") else [])
    assert head.path.stat().st_mode & 0o777 == 0o660
    assert head.kinds.count(PATROL) == 1
    assert head.sweep()["set_aside"] is None and head.alarms == [alarm]


def test_any_page_can_be_the_damaged_one(head):
    for page in range(1, len(head.whole) // PAGE + 1):
        for filling in (bytes(PAGE), random.Random(page).randbytes(PAGE)):
            head.spoil(page, filling)
            assert head.sweep()["set_aside"], page
    assert len(replacement.set_aside_files(str(head.path))) == len(head.alarms)


def test_damage_that_only_one_nodes_test_meets(head, large):
    def work(order):
        with suppress(GateError):
            return head.read(order)
        return head.document("untested")

    head.spoil(head.nodes_page)
    document = head.sweep(work)
    assert (document["kind"], document["nodes"]) == (PATROL, [{"node": "n1", "result": "resumed"}])


def test_damage_that_no_sweep_meets_is_found_on_request(head, large):
    head.spoil(head.nodes_page)
    assert not head.sweep(lambda order: {})["set_aside"]
    assert head.sweep(lambda order: {}, thorough=True)["set_aside"]


def test_a_running_sweep_keeps_its_file_and_sets_it_aside_at_its_end(head):
    def first(order):
        if head.kinds:
            return head.read(order)
        head.spoil(head.nodes_page)
        inode = head.path.stat().st_ino
        with pytest.raises(DamagedDatabase):
            head.sweep()
        assert head.path.stat().st_ino == inode and "another sweep is using it" in head.alarms[0]
        return head.document("passed")

    assert head.sweep(first)["set_aside"]


def test_a_full_disk_leaves_the_damaged_file_in_place(head, monkeypatch):
    def full(old, new):
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(replacement, "_carry_over", full)
    head.spoil(head.nodes_page)
    with pytest.raises(DamagedDatabase):
        head.sweep()
    assert "cannot be set aside" in head.alarms[0] and not replacement.set_aside_files(str(head.path))


@pytest.mark.parametrize("kind", ["locked", "full", "version", "denied"])
def test_other_failures_are_no_damage(head, monkeypatch, kind):
    def work(order):
        with open_database(str(head.path), write=kind != "denied") as database, database:
            database.execute("PRAGMA max_page_count = 1")
            database.execute("UPDATE nodes SET status = zeroblob(99999)")

    def refuse(path, *how, usual=os.open):
        if path == str(head.path):
            raise PermissionError(13, "Permission denied")
        return usual(path, *how)

    monkeypatch.setattr(connection, "BUSY_SECONDS", 0)
    if kind == "denied":
        monkeypatch.setattr(os, "open", refuse)
    with closing(sqlite3.connect(head.path)) as other:
        other.execute(
            {"locked": "BEGIN EXCLUSIVE", "version": "PRAGMA user_version = 99"}.get(kind, "SELECT 1")
        )
        with pytest.raises(GateError, match=kind) as failure:
            head.sweep(work, thorough=True)
    assert REMEDY not in str(failure.value)
    assert (head.alarms, replacement.set_aside_files(str(head.path))) == ([], [])
