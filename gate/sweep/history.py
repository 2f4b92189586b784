"""The sweep's part of the fleet's database: what it has measured and decided, and what follows from that."""

from __future__ import annotations

import json
import sqlite3
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from statistics import median
from typing import Any, NamedTuple

from gate.model.catalogue import PASSIVE
from gate.model.finding import DRAINING, Finding
from gate.model.ledger import EVENT
from gate.policy.proof import Trial
from gate.store.fleet import open_database
from gate.sweep.blame.marks import FLEET

# What a node said at the last fetch counts as its present state for this long.
_STATUS_SECONDS = 900
_FLEET_DAYS = 7
# A row that is dated further ahead was written under a wrong clock, and must not count until that day comes.
_CLOCK_SKEW = 300
OBSTACLE, REPEAT = "obstacle", "repeat"
_TESTED = "result NOT IN ('untested', 'held')"


class Conclusion(NamedTuple):
    node: str
    result: str  # resumed, passed, drained, suspect, undecided, failed, held or untested
    why: str | None = None
    time: float | None = None  # of its last test, where that was not just now


class RailVerdict(NamedTuple):
    node: str
    rail: str
    verdict: str
    value: float | None
    expected: float | None


class Status(NamedTuple):
    failing: list[Finding]
    boot: str | None


class Failures(NamedTuple):
    """The tests of a drained node that have failed since it was drained."""

    times: int
    last: float
    passive: bool  # the last got no further than the passive checks
    boot: str | None


class LastTest(NamedTuple):
    time: float = 0
    result: str = ""
    sweep: int = 0


def horizon(now: float | None = None) -> float:
    """The latest time that a row can truly have."""
    return (now or time.time()) + _CLOCK_SKEW


def last_tested(database: sqlite3.Connection, now: float | None = None) -> dict[str, LastTest]:
    rows = database.execute(
        f"SELECT node, max(time), result, sweep FROM outcomes WHERE {_TESTED} AND time < ? GROUP BY node",
        (horizon(now),),
    )
    return {node: LastTest(*rest) for node, *rest in rows}


def next_night(database: sqlite3.Connection) -> int:
    """Counts the patrols, which makes partners rotate."""
    last = "SELECT body FROM sweeps WHERE kind = 'patrol' AND body IS NOT NULL ORDER BY id DESC"
    row = database.execute(last).fetchone()
    return int(json.loads(row[0]).get("night", 0)) + 1 if row else 0


def last_tried(database: sqlite3.Connection, now: float | None = None) -> dict[str, float]:
    rows = database.execute(
        "SELECT node, max(time) FROM outcomes WHERE time < ? GROUP BY node", (horizon(now),)
    )
    return dict(map(tuple, rows))


def last_doubted(database: sqlite3.Connection, now: float | None = None) -> dict[str, float]:
    """When each node last became a suspect, or had a job's errors put off by the cap."""
    suspects = """SELECT node, max(time) FROM records
        WHERE (suspect OR action != 'none') AND suspect AND time < ? GROUP BY node"""
    doubted: dict[str, float] = dict(map(tuple, database.execute(suspects, (horizon(now),))))
    capped = """SELECT node, status FROM nodes WHERE status IS NOT NULL AND node IN (
        SELECT node FROM records WHERE (suspect OR action != 'none') AND action = 'capped')"""
    for node, text in database.execute(capped):
        for fault in json.loads(text)["faults"]:
            if fault["origin"] == EVENT and not fault["acted"] and fault["since"] < horizon(now):
                doubted[node] = max(fault["since"], doubted.get(node, 0))
    return doubted


def status(database: sqlite3.Connection, node: str, now: float) -> Status | None:
    recent = "SELECT status FROM nodes WHERE node = ? AND error IS NULL AND fetched BETWEEN ? AND ?"
    for (text,) in database.execute(recent, (node, now - _STATUS_SECONDS, horizon(now))):
        said = json.loads(text)
        findings = map(Finding.from_json, said["check"]["findings"])
        return Status([finding for finding in findings if finding.severity in DRAINING], said.get("boot"))
    return None


def failures(
    database: sqlite3.Connection, node: str, since: float, now: float | None = None
) -> Failures | None:
    failed = """SELECT count(*), max(time), sweep FROM outcomes
        WHERE node = ? AND result = 'failed' AND time > ? AND time < ?"""
    count, last, sweep = database.execute(failed, (node, since, horizon(now))).fetchone()
    if not count:
        return None
    looks = "SELECT body FROM tests WHERE a = ? AND sweep = ? AND step = ? ORDER BY time DESC"
    row = database.execute(looks, (node, sweep, PASSIVE)).fetchone()
    body = json.loads(row[0]) if row else {}
    passive = any(finding["severity"] in DRAINING for finding in body.get("findings", ()))
    return Failures(count, last, passive, body.get("boot"))


def recorded_drains(database: sqlite3.Connection, node: str) -> list[dict[str, Any]]:
    drains = "SELECT body FROM records WHERE node = ? AND action IN ('drained', 'failed-hook') ORDER BY time"
    return [json.loads(body) for (body,) in database.execute(drains, (node,))]


def resumes(
    database: sqlite3.Connection, node: str, repeats: bool = True, now: float | None = None
) -> list[float]:
    """When sweeps have resumed the node. A repeat is a second resume for one drain."""
    resumed = """SELECT time FROM outcomes o WHERE node = ? AND result = 'resumed' AND time < ?
        AND (? OR NOT EXISTS (SELECT 1 FROM remarks WHERE node = o.node AND sweep = o.sweep AND kind = ?))"""
    return [when for (when,) in database.execute(resumed, (node, horizon(now), repeats, REPEAT))]


def fleet_levels(
    database: sqlite3.Connection, nodes: Iterable[str], now: float
) -> dict[tuple[str, float], float]:
    """What these nodes' rails have lately reached, by label and by the figure that was expected then."""
    members, figures = set(nodes), defaultdict(list)
    latest = """SELECT node, rail, expected, value, max(time) FROM rails
        WHERE sweep IN (SELECT id FROM sweeps WHERE started > ?) AND verdict = 'proven' GROUP BY node, rail"""
    for node, rail, expected, value, _ in database.execute(latest, (now - _FLEET_DAYS * 86400,)):
        if node in members and value:
            figures[rail, expected].append(value)
    return {key: median(values) for key, values in figures.items() if len(values) >= FLEET}


class History:
    """One sweep's record. Any thread may use it, since each use has a connection of its own."""

    def __init__(self, path: str, kind: str) -> None:
        self.path = path
        with self.database() as database:
            begun = database.execute("INSERT INTO sweeps (kind, started) VALUES (?, ?)", (kind, time.time()))
            self.id = begun.lastrowid

    @contextmanager
    def database(self) -> Iterator[sqlite3.Connection]:
        with open_database(self.path, write=True) as database, database:
            yield database

    def add_trials(self, trials: Iterable[Trial]) -> None:
        rows = [
            (
                *(self.id, t.time, t.step, t.a, t.b, t.rail, t.gpu, t.status, t.passed),
                *(t.value, t.expected, t.unit, json.dumps({**t.body, "why": t.why, "noise": dict(t.noise)})),
            )
            for t in trials
        ]
        with self.database() as database:
            database.executemany(f"INSERT INTO tests VALUES ({', '.join('?' * 13)})", rows)

    def conclude(self, conclusions: Iterable[Conclusion], rails: Iterable[RailVerdict] = ()) -> None:
        now = time.time()
        with self.database() as database:
            database.executemany(
                "INSERT OR REPLACE INTO outcomes VALUES (?, ?, ?, ?, ?)",
                [(node, self.id, when or now, result, why) for node, result, why, when in conclusions],
            )
            database.executemany(
                "INSERT OR REPLACE INTO rails VALUES (?, ?, ?, ?, ?, ?, ?)",
                [(node, rail, self.id, now, *rest) for node, rail, *rest in rails],
            )

    def remark(self, node: str, kind: str, text: str | None = None) -> None:
        """Adds to this sweep's outcome for the node."""
        with self.database() as database:
            add = "INSERT OR REPLACE INTO remarks (node, sweep, kind, text) VALUES (?, ?, ?, ?)"
            database.execute(add, (node, self.id, kind, text))

    def note_skipped(self, skipped: Iterable[Conclusion], obstacles: Collection[str] = ()) -> None:
        """Only what is new: a timer skips the same nodes every ten minutes.

        obstacles are the nodes that the site keeps the sweep from testing.
        """
        last = "SELECT result, why FROM outcomes WHERE node = ? ORDER BY sweep DESC"
        with self.database() as database:
            news = [
                each
                for each in skipped
                if tuple(database.execute(last, (each.node,)).fetchone() or ()) != (each.result, each.why)
            ]
        self.conclude(news)
        for each in (each for each in news if each.node in obstacles):
            self.remark(each.node, OBSTACLE, each.why)

    def end(self, body: Mapping[str, Any]) -> None:
        with self.database() as database:
            ended = "UPDATE sweeps SET ended = ?, body = ? WHERE id = ?"
            database.execute(ended, (time.time(), json.dumps(body), self.id))
