"""Fetches the nodes' journals and present state into the fleet's database."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable
from typing import Any

from voluptuous import Invalid

from gate.config.cluster import Config
from gate.config.foreign import conform, parse_json
from gate.config.setup import Setup
from gate.fleet import captures, losses, shapes
from gate.fleet.cursor import RECORD_LIMIT
from gate.fleet.ports import keep_ports
from gate.fleet.ssh import ask
from gate.model.errors import GateError
from gate.model.text import printable
from gate.store.fleet import Database, records, upkeep, versions
from gate.store.fleet.drains import note_recorded_drain
from gate.store.fleet.nodes import cursor, update

# A journal that is larger than this many batches is caught up with at the next fetch.
_MOST_BATCHES = 4
_NODES_A_COMMIT = 50
# A caller in more of a hurry, such as a report, leaves the captures to the next sweep.
_CAPTURE_SECONDS = 30


def _store_record(database: Database, node: str, text: str) -> bool:
    """Stores one record. False for a damaged one, as a power cut leaves it, which must not stop the rest."""
    try:
        record = shapes.RECORD(parse_json(text[:RECORD_LIMIT])) | {"node": node}
    except (ValueError, Invalid):
        return False
    records.add(database, record)
    note_recorded_drain(database, record)
    losses.note_record(database, record)
    return True


def _store(database: Database, config: Config, node: str, answer: Any, asked: float) -> bool:
    """Stores an answer, and returns whether the node has more. Raises GateError where it gave no present state."""
    if isinstance(answer, str):
        raise GateError(answer)
    answer = conform(shapes.EVIDENCE, answer)
    if damaged := sum(not _store_record(database, node, text) for text in answer["records"]):
        print(f"slurm-gate: {node}: damaged journal records were passed over: {damaged}", file=sys.stderr)
    if answer["records"]:
        upkeep.trim_node(database, node, config.fleet["keep_records"])
    update(database, node, cursor=answer["cursor"])
    if not answer["status"]:
        raise GateError(printable(f"its checks could not run: {answer['problem']}"[:500]))
    keep_ports(database, node, answer["status"], asked)
    versions.note(database, node, answer["status"].pop("versions", ()))
    losses.note_status(database, config, node, answer["status"], asked)
    update(database, node, fetched=asked, status=answer["status"])
    return bool(answer["more"])


def fetch(
    database: Database, config: Config, setup: Setup, nodes: Iterable[str], seconds: float | None = None
) -> dict[str, str]:
    """Fetches and commits. Returns why each node that gave no present state did not.

    With fetching switched off, nobody is asked and nobody is listed.
    seconds replaces the config's deadline.
    """
    errors: dict[str, str] = {}
    seconds = seconds or config.fleet["deadline"]
    waiting = nodes = list(dict.fromkeys(nodes)) if config.fleet["fetch"] else []
    for _ in range(_MOST_BATCHES):
        questions = {node: {"ask": "evidence", "cursor": cursor(database, node)} for node in waiting}
        waiting, asked = [], time.time()
        with database:
            for count, (node, answer) in enumerate(ask(config, setup, questions, seconds), 1):
                try:
                    if _store(database, config, node, answer, asked):
                        waiting.append(node)
                except GateError as error:
                    errors[node] = str(error)
                update(database, node, tried=asked, error=errors.get(node))
                if count % _NODES_A_COMMIT == 0:  # readers wait while a large write is open
                    database.commit()
    if config.fleet["capture_days"] and seconds >= _CAPTURE_SECONDS:
        captures.renew(database, config, setup, nodes, seconds)
    losses.find_outages(database, config)
    upkeep.tend(database, config, time.time())
    return errors
