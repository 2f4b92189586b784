"""The fabric's map and its findings. Each part is stored once, with the readings between which it was there."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Sequence
from typing import Any, Callable, NamedTuple

from gate.fabric.finding import FabricFinding, Place
from gate.fabric.history import Dated, Past
from gate.fabric.map import Adapter, End, FabricMap, HostLink, Switch, SwitchLink
from gate.model.finding import Unknown
from gate.store.fleet.rows import Database, horizon, insert, select, transaction, value

MOST_PAST_PARTS = 300_000
_PARSED_AT_ONCE = 1000


class Reading(NamedTuple):
    """The last reading that gave a map."""

    time: float
    findings: list[FabricFinding]
    unknown: list[Unknown]


class Obstacle(NamedTuple):
    """Why one way to the fabric gave nothing."""

    way: str
    why: str
    since: float
    retry: float  # the timers do not try it before this time


def _finding(row: list[Any]) -> FabricFinding:
    finding = FabricFinding(*row)
    return finding._replace(places=tuple(Place(*each) for each in finding.places), nodes=tuple(finding.nodes))


def _shared(values: list[Any]) -> list[Any]:
    """One object for equal texts: a large map names each switch, node and speed many times."""
    return [sys.intern(each) if isinstance(each, str) else each for each in values]


_KINDS: dict[str, Callable[[list[Any]], Any]] = {
    "switch": Switch._make,
    "host link": lambda row: HostLink(
        Adapter(*row[0][:5], *_shared(row[0][5:])), End(*_shared(row[1])), *_shared(row[2:])
    ),
    "switch link": lambda row: SwitchLink(End(*_shared(row[0])), End(*_shared(row[1])), *_shared(row[2:])),
    "finding": _finding,
}


def _parts(database: Database, kind: str, start: float = math.inf, end: float = math.inf) -> list[Any]:
    """Those that were there at some time between the two."""
    query = """SELECT body FROM fabric_parts
        WHERE kind = ? AND since <= ? AND (until IS NULL OR until > ?) ORDER BY rowid"""
    rows, parts = database.execute(query, (kind, end, start)), list[Any]()
    while some := rows.fetchmany(_PARSED_AT_ONCE):
        parts += map(_KINDS[kind], json.loads(f"[{','.join(body for (body,) in some)}]"))
    return parts


def _replace(database: Database, kind: str, parts: Sequence[object], now: float) -> None:
    query = "SELECT body, rowid FROM fabric_parts WHERE kind = ? AND until IS NULL"
    stored: dict[str, int] = dict(map(tuple, database.execute(query, (kind,))))
    bodies = dict.fromkeys(map(json.JSONEncoder(separators=(",", ":")).encode, parts))
    database.executemany(
        "UPDATE fabric_parts SET until = ? WHERE rowid = ?",
        ((now, row) for body, row in stored.items() if body not in bodies),
    )
    database.executemany(
        "INSERT INTO fabric_parts VALUES (?, ?, ?, NULL)",
        ((kind, body, now) for body in bodies if body not in stored),
    )


def _summary(database: Database) -> tuple[float, dict[str, Any]] | None:
    query = "SELECT time, body FROM fabric_readings WHERE body IS NOT NULL"
    return next(((time, json.loads(body)) for time, body in database.execute(query)), None)


def keep_map(database: Database, fabric: FabricMap, now: float) -> bool:
    """Stores what has changed, and commits. False if a later reading has overtaken this one."""
    with transaction(database):
        before, body = _summary(database) or (now, {"unknown": [], "told": None})
        if now < before <= horizon():
            return False
        _replace(database, "switch", list(fabric.switches.values()), now)
        _replace(database, "host link", fabric.host_links, now)
        # A source may list either end first.
        _replace(
            database, "switch link", [(*sorted(link[:2]), *link[2:]) for link in fabric.switch_links], now
        )
        body.update(source=fabric.source, gaps=fabric.gaps, unread=sorted(fabric.unread))
        database.execute("UPDATE fabric_readings SET body = NULL WHERE body IS NOT NULL")
        insert(database, "fabric_readings", time=now, body=json.dumps(body))
    return True


def keep_findings(database: Database, reading: Reading, told: bool) -> None:
    """Adds them to the map of that time, and commits. told says that the caller passes the new ones on."""
    with transaction(database):
        if (last := _summary(database)) and last[0] == reading.time:
            _replace(database, "finding", reading.findings, reading.time)
            body = {**last[1], "unknown": reading.unknown, "told": reading.time if told else last[1]["told"]}
            insert(database, "fabric_readings", time=reading.time, body=json.dumps(body))


def last_reading(database: Database) -> Reading | None:
    """This is cheap, since it leaves the map alone."""
    last = _summary(database)
    return last and Reading(
        last[0], _parts(database, "finding"), list(map(Unknown._make, last[1]["unknown"]))
    )


def told_findings(database: Database) -> list[FabricFinding]:
    told = last[1]["told"] if (last := _summary(database)) else None
    return _parts(database, "finding", told, told) if told else []


def stored_map(database: Database, at: float = math.inf) -> FabricMap | None:
    """The latest map, or the one at that time. Before the first reading, that is the first."""
    if not (last := _summary(database)):
        return None
    at, body = max(at, value(database, "SELECT min(time) FROM fabric_readings")), last[1]
    switches, hosts, links = (
        _parts(database, kind, at, at) for kind in ("switch", "host link", "switch link")
    )
    fabric = FabricMap(body["source"], {switch.id: switch for switch in switches}, hosts, links)
    if at < last[0]:
        return fabric
    return fabric._replace(gaps=body["gaps"], unread=frozenset(map(tuple, body["unread"])))


def last_change(database: Database, at: float) -> float | None:
    """When the map of that time came to be. Times with the same answer have the same switches and links."""
    at = max(at, value(database, "SELECT min(time) FROM fabric_readings") or 0)
    query = """SELECT max(CASE WHEN until <= ?1 THEN until ELSE since END) FROM fabric_parts
        WHERE kind != 'finding' AND since <= ?1"""
    changed: float | None = value(database, query, at)
    return changed


def findings_between(database: Database, start: float, end: float) -> list[FabricFinding]:
    """Those that held at some time in the span. What arose in it shows only at the next reading."""
    after = value(database, "SELECT min(time) FROM fabric_readings WHERE time >= ?", end)
    return _parts(database, "finding", start, after or end)


def link_changes(database: Database, since: float) -> list[Dated]:
    """The links between switches that came or went after that time. Those of the first reading did not come."""
    query = """SELECT body, since, until FROM fabric_parts WHERE kind = 'switch link'
        AND (until > ?1 OR since > max(?1, (SELECT min(time) FROM fabric_readings))) ORDER BY rowid"""
    rows = database.execute(query, (since,))
    return [Dated(_KINDS["switch link"](json.loads(body)), *times) for body, *times in rows]


def past(database: Database, since: float) -> Past:
    query = "SELECT body FROM fabric_parts WHERE kind = ? AND until > ? ORDER BY until"
    switches, hosts = (
        [_KINDS[kind](json.loads(body)) for (body,) in database.execute(query, (kind, since))]
        for kind in ("switch", "host link")
    )
    return Past(switches, hosts, link_changes(database, since))


def expire(database: Database, oldest: float) -> None:
    """Drops the history before that time, or a later one if there is too much. A map stays whole or goes whole."""
    surplus = "SELECT until FROM fabric_parts WHERE until IS NOT NULL ORDER BY until DESC LIMIT 1 OFFSET ?"
    with database:
        oldest = max(oldest, value(database, surplus, MOST_PAST_PARTS) or 0)
        database.execute("DELETE FROM fabric_parts WHERE until <= ?", (oldest,))
        database.execute("DELETE FROM fabric_readings WHERE time < ? AND body IS NULL", (oldest,))


def obstacles(database: Database) -> dict[str, Obstacle]:
    return {each.way: each for each in select(database, Obstacle, "fabric_obstacles ORDER BY way")}


def set_obstacles(database: Database, present: Sequence[Obstacle]) -> None:
    with database:
        database.execute("DELETE FROM fabric_obstacles")
        for each in present:
            insert(database, "fabric_obstacles", **each._asdict())
