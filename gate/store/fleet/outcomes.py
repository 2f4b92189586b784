"""The tables outcomes, remarks and rails: what each sweep concluded for a node and its rails."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable
from statistics import median
from typing import Literal, NamedTuple

from gate.model.catalogue import PASSIVE
from gate.model.finding import DRAINING
from gate.model.sweep import NodeJson, NodeResult, RailResult
from gate.policy.endings import DrainOutcome
from gate.store.fleet.rows import Database, column, horizon, select, value

OBSTACLE, REPEAT, OUTAGE, BLIND = "obstacle", "repeat", "outage", "blind"
CAPPED = "capped"  # its text is the check for which the sweep would have drained the node
_FLEET_DAYS = 7
# Fewer rails than this say nothing about a fleet's level.
_FLEET_RAILS = 4
_TESTED = "result NOT IN ('untested', 'held')"


class Conclusion(NamedTuple):
    node: str
    result: NodeResult
    why: str | None = None
    time: float | None = None  # of its last test, where that was not just now

    def as_json(self) -> NodeJson:
        return {"node": self.node, "result": self.result, "why": self.why}


class RailVerdict(NamedTuple):
    node: str
    rail: str
    verdict: RailResult
    value: float | None
    expected: float | None


class Failures(NamedTuple):
    """The tests of a drained node that have failed since it was drained."""

    times: int
    last: float
    passive: bool  # the last got no further than the passive checks
    boot: str | None


class LastTest(NamedTuple):
    time: float = 0
    result: NodeResult | Literal[""] = ""
    sweep: int = 0


class OutcomeRow(NamedTuple):
    node: str
    sweep: int
    time: float
    result: str
    why: str | None


class RailRow(NamedTuple):
    rail: str
    sweep: int
    time: float
    verdict: str
    value: float | None
    expected: float | None


def latest(database: Database, node: str, most: int) -> list[OutcomeRow]:
    return select(database, OutcomeRow, "outcomes WHERE node = ? ORDER BY sweep DESC LIMIT ?", node, most)


def of_drain(database: Database, node: str, since: float, until: float) -> list[DrainOutcome]:
    """What sweeps concluded for the node in that time, the oldest first."""
    source = "outcomes LEFT JOIN sweeps ON id = sweep WHERE node = ? AND time BETWEEN ? AND ? ORDER BY time"
    return select(database, DrainOutcome, source, node, since, until)


def last_time(database: Database, node: str, result: str, after: float, until: float) -> float | None:
    """When a sweep last came to this result."""
    query = "SELECT time FROM outcomes WHERE node = ? AND result = ? AND time > ? AND time <= ?"
    return value(database, f"{query} ORDER BY sweep DESC", node, result, after, until) or None


def suspects(database: Database) -> list[OutcomeRow]:
    """The outcomes of the suspects, and of the nodes with blind counters, that no later sweep has tested."""
    later = "SELECT 1 FROM outcomes WHERE node = o.node AND sweep > o.sweep AND result != 'untested'"
    doubted = "result = 'suspect' OR (node, sweep) IN (SELECT node, sweep FROM remarks WHERE kind = ?)"
    return select(database, OutcomeRow, f"outcomes o WHERE ({doubted}) AND NOT EXISTS ({later})", BLIND)


def obstacle(database: Database, node: str) -> str | None:
    """What kept the last sweep from testing the node, if the site has to lift that."""
    query = """SELECT text FROM remarks WHERE node = ?1 AND kind = ?2
        AND sweep = (SELECT max(sweep) FROM outcomes WHERE node = ?1)"""
    return value(database, query, node, OBSTACLE) or None


def capped(database: Database, after: float) -> list[tuple[str, str, float]]:
    """The node, check and time of each drain of a sweep's that the cap has stopped."""
    query = (
        "SELECT node, text, time FROM remarks JOIN outcomes USING (node, sweep) WHERE kind = ? AND time > ?"
    )
    return [(node, check, time) for node, check, time in database.execute(query, (CAPPED, after))]


def doubted_rails(database: Database, node: str, sweep: int) -> list[RailRow]:
    # The + keeps SQLite from going through the whole sweep by its index.
    source = "rails WHERE node = ? AND +sweep = ? AND verdict != 'proven'"
    return select(database, RailRow, source, node, sweep)


def rails_since(database: Database, node: str, sweep: int) -> list[RailRow]:
    return select(database, RailRow, "rails WHERE node = ? AND sweep >= ? ORDER BY rail, sweep", node, sweep)


def measured_nodes(database: Database) -> list[str]:
    return column(database, "SELECT DISTINCT node FROM rails")


def last_tested(database: Database, now: float | None = None) -> dict[str, LastTest]:
    query = f"SELECT node, max(time), result, sweep FROM outcomes WHERE {_TESTED} AND time < ? GROUP BY node"
    return {node: LastTest(*rest) for node, *rest in database.execute(query, (horizon(now),))}


def last_tried(database: Database, now: float | None = None) -> dict[str, float]:
    query = "SELECT node, max(time) FROM outcomes WHERE time < ? GROUP BY node"
    return dict(database.execute(query, (horizon(now),)))


def failures(database: Database, node: str, since: float, now: float | None = None) -> Failures | None:
    failed = """SELECT count(*), max(time), sweep FROM outcomes
        WHERE node = ? AND result = 'failed' AND time > ? AND time < ?"""
    count, last, sweep = database.execute(failed, (node, since, horizon(now))).fetchone()
    if not count:
        return None
    looks = "SELECT body FROM tests WHERE a = ? AND sweep = ? AND step = ? ORDER BY time DESC"
    body = json.loads(value(database, looks, node, sweep, PASSIVE) or "{}")
    passive = any(finding["severity"] in DRAINING for finding in body.get("findings", ()))
    return Failures(count, last, passive, body.get("boot"))


def resumes(database: Database, node: str, repeats: bool = True, now: float | None = None) -> list[float]:
    """When sweeps have resumed the node. Repeats are second resumes for one drain, and those after an outage."""
    resumed = """SELECT time FROM outcomes o WHERE node = ? AND result = 'resumed' AND time < ?
        AND (? OR NOT EXISTS (SELECT 1 FROM remarks WHERE node = o.node AND sweep = o.sweep AND kind IN (?, ?)))"""
    return column(database, resumed, node, horizon(now), repeats, REPEAT, OUTAGE)


def fleet_levels(database: Database, nodes: Iterable[str], now: float) -> dict[tuple[str, float], float]:
    """What these nodes' rails have lately reached, by label and by the figure that was expected then."""
    members, figures = set(nodes), defaultdict(list)
    latest = """SELECT node, rail, expected, value, max(time) FROM rails
        WHERE sweep IN (SELECT id FROM sweeps WHERE started > ?) AND verdict = 'proven' GROUP BY node, rail"""
    for node, rail, expected, figure, _ in database.execute(latest, (now - _FLEET_DAYS * 86400,)):
        if node in members and figure:
            figures[rail, expected].append(figure)
    return {key: median(values) for key, values in figures.items() if len(values) >= _FLEET_RAILS}
