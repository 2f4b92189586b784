"""Captures of nodes by name: as they are now, and as they were when last healthy."""

from __future__ import annotations

import base64
import json
import math
import random
import sqlite3
import time
from collections.abc import Iterable

from gate.capture.archive import unpack
from gate.capture.manifest import vouch_for
from gate.capture.replay import named
from gate.capture.tree import Tree
from gate.config.cluster import Config
from gate.config.setup import Setup
from gate.fleet.ssh import ask, ask_one
from gate.fleet.wire import Message
from gate.model.errors import GateError

_QUESTION = {"ask": "capture"}
_KEPT = 4
_KEPT_LIMIT = 1 << 20
# Where one device hangs, each of a capture's readings waits for it.
_LEAST_SECONDS = 120
_SHARE_A_FETCH = 4


def _received(node: str, answer: Message) -> tuple[bytes, Tree, str]:
    with named(f"what {node} sent"):
        try:
            archive = base64.b64decode(answer["capture"], validate=True)
        except (KeyError, TypeError, ValueError):
            raise GateError("it is garbled") from None
        tree = unpack(archive)
        if not (manifest := vouch_for(tree)):
            raise GateError("it does not say whose it is")
    return archive, tree, manifest.verdict


def fetch_capture(config: Config, setup: Setup, node: str) -> Tree:
    """The node as it is now. This host needs no ssh to read itself."""
    if node == setup.node:
        from gate.capture.record import take_capture

        return take_capture(setup)
    seconds = max(config.fleet["deadline"], _LEAST_SECONDS)
    return _received(node, ask_one(config, setup, node, _QUESTION, seconds))[1]


def keep(database: sqlite3.Connection, node: str, when: float, verdict: str, archive: bytes) -> None:
    with database:
        database.execute(
            "INSERT OR REPLACE INTO captures VALUES (?, ?, ?, ?)", (node, when, verdict, archive)
        )
        surplus = "SELECT rowid FROM captures WHERE node = ? ORDER BY time DESC LIMIT -1 OFFSET ?"
        database.execute(f"DELETE FROM captures WHERE rowid IN ({surplus})", (node, _KEPT))


def last_healthy(database: sqlite3.Connection, node: str, before: float = math.inf) -> Tree | None:
    query = (
        "SELECT archive FROM captures WHERE node = ? AND time <= ? AND verdict != 'fail' ORDER BY time DESC"
    )
    row = database.execute(query, (node, before)).fetchone()
    with named(f"what the database holds of {node}"):
        return unpack(row[0]) if row else None


def seems_healthy(database: sqlite3.Connection, node: str) -> bool:
    """Its last fetch worked, its checks did not fail, and it has no open fault and no open drain."""
    row = database.execute(
        "SELECT status FROM nodes WHERE node = ?1 AND error IS NULL AND status IS NOT NULL"
        " AND NOT EXISTS (SELECT 1 FROM drains WHERE node = ?1 AND ended IS NULL)",
        (node,),
    ).fetchone()
    status = row and json.loads(row[0])
    return bool(status) and status["check"]["verdict"] != "fail" and not status["faults"]


def renew(database: sqlite3.Connection, config: Config, setup: Setup, nodes: Iterable[str]) -> None:
    """Captures the healthy nodes that are due. A large fleet takes a few calls, so that none is slow."""
    nodes, now = list(nodes), time.time()
    fresh = "SELECT node FROM captures WHERE time BETWEEN ? AND ?"
    recent = {node for (node,) in database.execute(fresh, (now - config.fleet["capture_days"] * 86400, now))}
    due = [node for node in nodes if node not in recent and seems_healthy(database, node)]
    due = random.sample(due, min(len(due), max(config.fleet["fanout"], len(nodes) // _SHARE_A_FETCH)))
    for node, answer in ask(config, setup, dict.fromkeys(due, _QUESTION)):
        try:
            if isinstance(answer, dict):
                archive, _, verdict = _received(node, answer)
                if verdict != "fail" and len(archive) <= _KEPT_LIMIT:
                    keep(database, node, now, verdict, archive)
        except GateError:
            continue  # it stays due
