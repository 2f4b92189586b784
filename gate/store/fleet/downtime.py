"""When nodes were out of service, whoever took them out, and when Slurm was read."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from gate.model.cluster import NodeState
from gate.model.reason import without_additions
from gate.policy.ownership import in_slurms_words
from gate.store.fleet.rows import Database, first, horizon, insert, select, value

# Readings of Slurm that are further apart leave a gap in the record.
GAP_SECONDS = 3600
_ALL_DRAINS = """(SELECT node, id, [check], reason, since, ended FROM drains
    UNION ALL SELECT node, NULL, NULL, reason, since, ended FROM other_drains)"""
_WITH_TIMES = f"""(SELECT node, id, [check], reason, coalesce(began, since) AS since, ended,
    coalesce(idle, since) AS idle, seen FROM {_ALL_DRAINS} LEFT JOIN drain_times USING (node, since))"""


class Downtime(NamedTuple):
    """A drain. One that is not the gate's has neither id nor check, and may be a node that was DOWN."""

    node: str
    id: str | None
    check: str | None
    reason: str
    since: float
    ended: float | None
    idle: float  # when a job was last seen on the node, or else since
    seen: float | None = None  # when Slurm last showed it


class Span(NamedTuple):
    since: float
    until: float


def note_other(database: Database, state: NodeState, now: float) -> None:
    """The node is out of service, and not by the gate. Slurm's own words do not replace a person's."""
    reason, still_open = without_additions(state.reason) or state.state, "node = ? AND ended IS NULL"
    if not value(database, f"SELECT 1 FROM other_drains WHERE {still_open}", state.name):
        last = value(database, "SELECT max(ended) FROM other_drains WHERE node = ?", state.name) or 0
        since = min(max(state.since or now, last), now)
        insert(database, "other_drains", node=state.name, since=since, reason=reason)
    elif not in_slurms_words(state):
        database.execute(f"UPDATE other_drains SET reason = ? WHERE {still_open}", (reason, state.name))


def _note_times(database: Database, state: NodeState, since: float, last: float, now: float) -> None:
    # A drain that the last reading did not show is no older than that, whatever the node's clock has said.
    began = since if last - GAP_SECONDS <= since <= horizon(now) else state.since or now
    insert(database, "drain_times", "IGNORE", node=state.name, since=since, began=began, idle=began, busy=1)
    update = """UPDATE drain_times SET seen = ?1, busy = busy AND ?2,
        idle = CASE WHEN busy AND ?2 THEN ?1 ELSE idle END WHERE node = ?3 AND since = ?4"""
    database.execute(update, (now, state.runs_jobs, state.name, since))


def note_reading(database: Database, states: Mapping[str, NodeState], now: float) -> None:
    """Slurm has shown these nodes. A fenced node's job is the sweep's, and is passed over."""
    last = first(database, Span, "readings WHERE since <= ? ORDER BY since DESC", now)
    unfenced = (
        f"SELECT node, since FROM {_ALL_DRAINS} WHERE ended IS NULL AND node NOT IN (SELECT node FROM fences)"
    )
    for node, since in database.execute(unfenced).fetchall():
        if node in states:
            _note_times(database, states[node], since, last.until if last else 0, now)
    if last and now - last.until <= GAP_SECONDS:
        insert(database, "readings", since=last.since, until=max(last.until, now))
    else:
        insert(database, "readings", since=now, until=now)


def after(database: Database, start: float) -> list[Downtime]:
    """The drains that are open, or ended after that time. The oldest comes first."""
    return select(database, Downtime, f"{_WITH_TIMES} WHERE ended IS NULL OR ended > ? ORDER BY since", start)


def last_busy(database: Database, node: str) -> float | None:
    """When the node was last seen with a job that had started before a drain."""
    return value(database, "SELECT max(idle) FROM drain_times WHERE node = ? AND idle > began", node) or None


def readings(database: Database) -> list[Span]:
    """The times in which Slurm was read without a gap, the oldest first."""
    return select(database, Span, "readings ORDER BY since")
