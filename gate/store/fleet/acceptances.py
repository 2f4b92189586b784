"""The table acceptances: the document of each run of gate-sweep accept, as far as it has got."""

from __future__ import annotations

import json
from collections.abc import Iterator

from gate.model.acceptance import AcceptJson
from gate.store.fleet.rows import Database, column, insert, value

# A firmware upgrade may come a year after the run that it is compared with, so age does not count.
_KEPT = 200


def keep(database: Database, document: AcceptJson) -> None:
    insert(database, "acceptances", sweep=document["sweep"], body=json.dumps(document))
    surplus = "SELECT sweep FROM acceptances ORDER BY sweep DESC LIMIT -1 OFFSET ?"
    database.execute(f"DELETE FROM acceptances WHERE sweep IN ({surplus})", (_KEPT,))


def run(database: Database, sweep: int) -> AcceptJson | None:
    body = value(database, "SELECT body FROM acceptances WHERE sweep = ?", sweep)
    return json.loads(body) if body else None


def latest_first(database: Database) -> Iterator[AcceptJson]:
    sweeps = column(database, "SELECT sweep FROM acceptances ORDER BY sweep DESC")
    return filter(None, (run(database, sweep) for sweep in sweeps))
