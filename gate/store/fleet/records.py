"""The table records: the nodes' journals."""

from __future__ import annotations

import json
from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from gate.model.ledger import EVENT
from gate.model.record import Action, Record
from gate.store.fleet.rows import ALL, Database, column, horizon, insert, value

# The condition of the index records_with_news, which SQLite uses only for a query that repeats it.
NEWS = "(suspect OR action != 'none')"

# A prolog that found the node out of service.
REFUSAL = "hook = 'prolog' AND job IS NOT NULL AND action IN ('drained', 'held', 'taken')"
# Job ids come round again.
_USERS = "NOT EXISTS (SELECT 1 FROM sweep_jobs s WHERE s.job = records.job AND abs(s.time - records.time) < 604800)"


class Kind(NamedTuple):
    """A choice among records, for the queries below."""

    condition: str
    values: tuple[str, ...] = ()


SUSPECTS, EPILOGS = Kind("suspect"), Kind("hook = 'epilog'")
ANY = Kind("1")
USERS_EPILOGS = Kind(f"hook = 'epilog' AND {_USERS}")
REFUSALS, CAPPED = Kind(f"{REFUSAL} AND {_USERS}"), Kind("action = 'capped'")
EPILOGS_WITH_NEWS = Kind(f"hook = 'epilog' AND {NEWS}")


def of_hooks(*hooks: str) -> Kind:
    return Kind(f"hook IN ({', '.join('?' * len(hooks))})", hooks)


def with_action(*actions: Action) -> Kind:
    return Kind(f"action IN ({', '.join('?' * len(actions))})", actions)


def with_id(id: str) -> Kind:
    return Kind("id = ?", (id,))


DRAINS = with_action("drained", "failed-hook")


def add(database: Database, record: Record) -> None:
    fields = dict(record)
    columns = {key: fields[key] for key in ("node", "time", "id", "hook", "job", "verdict", "action")}
    suspect = any(finding["suspect"] for finding in record["findings"])
    insert(database, "records", suspect=suspect, body=json.dumps(record, separators=(",", ":")), **columns)


def latest(
    database: Database, node: str, kind: Kind, after: float = -inf, until: float = inf, most: int = ALL
) -> Iterator[Record]:
    """The node's records of this kind, the newest first. Each is parsed only when it is reached."""
    query = f"SELECT body FROM records WHERE node = ? AND time > ? AND time <= ? AND {kind.condition}"
    bodies = column(database, f"{query} ORDER BY time DESC LIMIT ?", node, after, until, *kind.values, most)
    return map(json.loads, bodies)


def recorded_drains(database: Database, node: str) -> list[Record]:
    """The node's records of a drain, the oldest first."""
    return list(latest(database, node, DRAINS))[::-1]


def count_news(database: Database, kind: Kind, after: float) -> dict[str, int]:
    """By node, how many records of this kind made it a suspect or led to an action."""
    query = f"""SELECT node, count(*) FROM records INDEXED BY records_with_news
        WHERE {NEWS} AND time > ? AND {kind.condition} GROUP BY node"""
    return dict(database.execute(query, (after, *kind.values)))


def news(database: Database, kind: Kind, after: float) -> Iterator[Record]:
    """All nodes' records of this kind that made a suspect or led to an action, the oldest first."""
    query = f"""SELECT body FROM records INDEXED BY records_with_news
        WHERE {NEWS} AND time > ? AND time < ? AND {kind.condition} ORDER BY time"""
    return map(json.loads, column(database, query, after, horizon(), *kind.values))


def sweep_jobs(database: Database) -> set[str]:
    return set(column(database, "SELECT job FROM sweep_jobs"))


def of_job(database: Database, job: str) -> list[Record]:
    query = "SELECT body FROM records WHERE job = ? ORDER BY time"
    return list(map(json.loads, column(database, query, job)))


def nodes_of_job(database: Database, job: str) -> list[str]:
    return column(database, "SELECT DISTINCT node FROM records WHERE job = ?", job)


def job_has_news(database: Database, job: str) -> bool:
    return bool(value(database, f"SELECT 1 FROM records WHERE job = ? AND hook = 'epilog' AND {NEWS}", job))


def last_doubted(database: Database, now: float | None = None) -> dict[str, float]:
    """When each node last became a suspect, or had a job's errors put off by the cap."""
    suspects = f"SELECT node, max(time) FROM records WHERE {NEWS} AND suspect AND time < ? GROUP BY node"
    doubted: dict[str, float] = dict(database.execute(suspects, (horizon(now),)))
    capped = f"""SELECT node, status FROM nodes WHERE status IS NOT NULL AND node IN (
        SELECT node FROM records WHERE {NEWS} AND action = 'capped')"""
    for node, text in database.execute(capped):
        for fault in json.loads(text)["faults"]:
            if fault["origin"] == EVENT and not fault["acted"] and fault["since"] < horizon(now):
                doubted[node] = max(fault["since"], doubted.get(node, 0))
    return doubted
