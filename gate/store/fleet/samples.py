"""The table samples: what each node last reached while it was in service."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Iterable

from gate.blame.peers import Sample
from gate.store.fleet.rows import Database, horizon, insert

_DAYS = 7
# Of each step. So many nodes show a level as well as all of them do.
_MOST_NODES = 512


def keep(database: Database, layout: str, samples: Iterable[Sample], now: float) -> None:
    bodies = defaultdict(list)
    for node, (step, place, name), value, partners in samples:
        bodies[node, step].append((place, name, value, partners))
    for (node, step), body in bodies.items():
        insert(database, "samples", node=node, step=step, layout=layout, time=now, body=json.dumps(body))


def recent(database: Database, layout: str, nodes: Collection[str], now: float) -> list[Sample]:
    query = (
        "SELECT node, step, body FROM samples WHERE layout = ? AND time BETWEEN ? AND ? ORDER BY time DESC"
    )
    rows = defaultdict(list)
    for node, step, body in database.execute(query, (layout, now - _DAYS * 86400, horizon(now))):
        if node in nodes:
            rows[step].append((node, body))
    return [
        Sample(node, (step, place, name), value, tuple(partners))
        for step, latest in rows.items()
        for node, body in latest[:_MOST_NODES]
        for place, name, value, partners in json.loads(body)
    ]
