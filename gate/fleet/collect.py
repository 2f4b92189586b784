"""Fetches the nodes' journals and present state into the fleet's database."""

from __future__ import annotations

import json
import sqlite3
import sys
import time
from collections.abc import Iterable
from typing import Any

from voluptuous import Invalid

from gate.config.cluster import Config
from gate.config.foreign import conform, parse_json
from gate.config.setup import Setup
from gate.fleet import captures, shapes, upkeep
from gate.fleet.cursor import RECORD_LIMIT
from gate.fleet.ssh import ask
from gate.fleet.wire import Message
from gate.model.errors import GateError
from gate.model.text import printable
from gate.store.fleet.drains import note_recorded_drain

# A journal that is larger than this many batches is caught up with at the next fetch.
_MOST_BATCHES = 4
_NODES_A_COMMIT = 50
# A caller in more of a hurry, such as a report, leaves the captures to the next sweep.
_CAPTURE_SECONDS = 30


def _question(database: sqlite3.Connection, node: str) -> Message:
    row = database.execute("SELECT cursor FROM nodes WHERE node = ?", (node,)).fetchone()
    return {"ask": "evidence", "cursor": json.loads(row[0]) if row and row[0] else []}


def _store_record(database: sqlite3.Connection, node: str, text: str) -> bool:
    """False for a damaged one, as a power cut leaves it. That must not hold up those after it."""
    try:
        record = {**shapes.RECORD(parse_json(text[:RECORD_LIMIT])), "node": node}
    except (ValueError, Invalid):
        return False
    columns = [record[key] for key in ("node", "time", "id", "hook", "job", "verdict", "action")]
    suspect = any(finding["suspect"] for finding in record["findings"])
    database.execute(
        "INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (*columns, suspect, json.dumps(record, separators=(",", ":"))),
    )
    note_recorded_drain(database, record)
    return True


def _store(database: sqlite3.Connection, config: Config, node: str, answer: Any, asked: float) -> bool:
    """Whether the node has more. Raises GateError where it gave no present state."""
    if isinstance(answer, str):
        raise GateError(answer)
    answer = conform(shapes.EVIDENCE, answer)
    if damaged := sum(not _store_record(database, node, text) for text in answer["records"]):
        print(f"slurm-gate: {node}: damaged journal records were passed over: {damaged}", file=sys.stderr)
    if answer["records"]:
        upkeep.trim_node(database, node, config.fleet["keep_records"])
    database.execute("UPDATE nodes SET cursor = ? WHERE node = ?", (json.dumps(answer["cursor"]), node))
    if not answer["status"]:
        raise GateError(printable(f"its checks could not run: {answer['problem']}"[:500]))
    database.execute(
        "UPDATE nodes SET fetched = ?, status = ? WHERE node = ?", (asked, json.dumps(answer["status"]), node)
    )
    return bool(answer["more"])


def fetch(database: sqlite3.Connection, config: Config, setup: Setup, nodes: Iterable[str]) -> dict[str, str]:
    """Returns why each node that gave no present state did not; its last status stays. Commits.

    With fetching switched off, nobody is asked and nobody is listed.
    """
    errors: dict[str, str] = {}
    waiting = nodes = list(dict.fromkeys(nodes)) if config.fleet["fetch"] else []
    for _ in range(_MOST_BATCHES):
        questions, waiting, asked = {node: _question(database, node) for node in waiting}, [], time.time()
        with database:
            for count, (node, answer) in enumerate(ask(config, setup, questions), 1):
                database.execute("INSERT OR IGNORE INTO nodes (node) VALUES (?)", (node,))
                try:
                    waiting += [node] * _store(database, config, node, answer, asked)
                except GateError as error:
                    errors[node] = str(error)
                database.execute(
                    "UPDATE nodes SET tried = ?, error = ? WHERE node = ?", (asked, errors.get(node), node)
                )
                if count % _NODES_A_COMMIT == 0:  # readers wait while a large write is open
                    database.commit()
    if config.fleet["capture_days"] and config.fleet["deadline"] >= _CAPTURE_SECONDS:
        captures.renew(database, config, setup, nodes)
    upkeep.tend(database, config, time.time())
    return errors
