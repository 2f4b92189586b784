"""The switches' counters: the last totals, and what rose between readings."""

from __future__ import annotations

import heapq
import json
from collections.abc import Iterator

from gate.fabric.counters import WAIT, Rise, Totals, rises
from gate.store.fleet.rows import Database, horizon, insert, select, transaction, value

# Of errors, and of waits. On a busy fabric nearly every port waits a little.
MOST_A_READING, MOST_KEPT = 2000, 500_000
_RISES = ("switch_errors", "switch_waits")


def _advance(database: Database, totals: Totals) -> Iterator[list[Rise]]:
    """Puts the new totals in the place of the old. Gives the rises of each switch that had any totals."""
    query = "SELECT time, body FROM switch_totals WHERE switch = ? AND source = ? AND time <= ?"
    for switch, ports in totals.switches.items():
        last = database.execute(query, (switch, totals.source, horizon())).fetchone()
        if last and last["time"] >= totals.time:  # another sweep has read it since
            yield []
            continue
        body = json.dumps(ports, separators=(",", ":"))
        insert(database, "switch_totals", switch=switch, time=totals.time, source=totals.source, body=body)
        if last:
            before = {int(port): counters for port, counters in json.loads(last["body"]).items()}
            yield list(rises(switch, before, ports, last["time"], totals.time))


def keep_rises(database: Database, totals: Totals, least_wait: float) -> bool:
    """Stores the largest rises, and commits. False if there was nothing to compare with.

    least_wait is the ticks a second below which a wait is none.
    """
    with transaction(database):
        compared = list(_advance(database, totals))
        moved = [rise for each in compared for rise in each]
        errors = [rise for rise in moved if rise.counter != WAIT]
        waits = [r for r in moved if r.counter == WAIT and r.amount >= least_wait * (r.end - r.start)]
        for table, each in zip(_RISES, (errors, waits)):
            largest = heapq.nlargest(MOST_A_READING, each, key=lambda rise: rise.amount)
            rows = (rise._replace(amount=min(rise.amount, 2**63 - 1)) for rise in largest)
            database.executemany(f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?, ?)", rows)
        insert(database, "counter_readings", time=totals.time)
    return bool(compared)


def expire(database: Database, oldest: float) -> None:
    with database:
        for table in _RISES:
            surplus = f"rowid <= (SELECT max(rowid) FROM {table}) - {MOST_KEPT}"
            database.execute(f"DELETE FROM {table} WHERE [end] < ? OR {surplus}", (oldest,))
        for table in ("switch_totals", "counter_readings"):
            database.execute(f"DELETE FROM {table} WHERE time < ?", (oldest,))


def whole_since(database: Database) -> float:
    """The time before which rises may have been dropped for lack of room."""
    full = "SELECT [end] FROM {0} WHERE rowid = (SELECT max(rowid) FROM {0}) - ? + 1"
    return float(max(value(database, full.format(table), MOST_KEPT) or 0 for table in _RISES))


def errors_between(database: Database, start: float, end: float) -> list[Rise]:
    """The rises between readings that overlap the span."""
    return select(database, Rise, "switch_errors WHERE [end] > ? AND start < ?", start, end)


def waits_between(database: Database, start: float, end: float) -> list[Rise]:
    return select(database, Rise, "switch_waits WHERE [end] > ? AND start < ?", start, end)


def readings_around(database: Database, start: float, end: float) -> tuple[float, float] | None:
    """The two readings of counters that enclose as much of the span as any do."""
    query = """SELECT coalesce(max(CASE WHEN time <= ? THEN time END), min(time)),
        coalesce(min(CASE WHEN time >= ? THEN time END), max(time)) FROM counter_readings"""
    first, last = database.execute(query, (start, end)).fetchone()
    return (first, last) if first is not None and first < last else None
