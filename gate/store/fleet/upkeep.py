"""Keeps the fleet's database bounded, and readable by the help desk."""

from __future__ import annotations

import grp
import math
import os
import sys

from gate.config.cluster import Config
from gate.store.fleet.records import NEWS, REFUSAL
from gate.store.fleet.rows import Database, column, value

# A node's last outcome stays, however old: the patrol goes by it. Those that tell how a drain went stay with it.
_EXPIRED = (
    "drains WHERE ended < :history",
    "other_drains WHERE ended < :history",
    "drain_times WHERE (node, since) NOT IN"
    " (SELECT node, since FROM drains UNION SELECT node, since FROM other_drains)",
    "readings WHERE until < :history",
    "sweep_jobs WHERE time < :oldest AND NOT EXISTS (SELECT 1 FROM records WHERE job = sweep_jobs.job)",
    "events WHERE time < :oldest",
    "tests WHERE sweep IN (SELECT id FROM sweeps WHERE started < :oldest)",
    "rails WHERE sweep IN (SELECT id FROM sweeps WHERE started < :oldest)",
    "outcomes WHERE time < CASE WHEN result IN ('resumed', 'held', 'failed') THEN :history ELSE :oldest END"
    " AND sweep < (SELECT max(sweep) FROM outcomes o WHERE o.node = outcomes.node)",
    "sweeps WHERE started < :oldest AND id NOT IN (SELECT sweep FROM outcomes)",
    "remarks WHERE sweep NOT IN (SELECT id FROM sweeps)",
    "samples WHERE time < :oldest",
    "link_losses WHERE last_down < :oldest AND latest < :oldest",
    "outages WHERE (switch, since) NOT IN (SELECT switch, since FROM link_losses WHERE since)",
    "holds WHERE released < :oldest",
    "attempts WHERE time < :oldest AND (node, drain) NOT IN (SELECT node, id FROM drains)",
)


def trim_node(database: Database, node: str, most: int) -> None:
    """Drops the node's oldest records. Routine ones never push out those that led to something."""
    for kind in (NEWS, f"NOT {NEWS}"):
        surplus = f"SELECT rowid FROM records WHERE node = ? AND {kind} ORDER BY time DESC LIMIT -1 OFFSET ?"
        database.execute(f"DELETE FROM records WHERE rowid IN ({surplus})", (node, most))


def _expire_records(database: Database, oldest: float, history: float) -> None:
    """A record that came after a younger one is dated by a clock that was wrong, and stays as long as that one."""
    first_young = "SELECT min(rowid) FROM records WHERE node = ? AND time >= ?"
    with_old = "nodes n WHERE EXISTS (SELECT 1 FROM records WHERE node = n.node AND time < ?)"
    expire = f"DELETE FROM records WHERE node = ? AND time < ? AND rowid < ? AND NOT (time > ? AND {REFUSAL})"
    for node in column(database, f"SELECT node FROM {with_old}", oldest):
        young = value(database, first_young, node, oldest) or math.inf
        database.execute(expire, (node, oldest, young, history))


def _share(path: str, group: str) -> None:
    """An outage of the directory service must not stop a sweep, so this only complains."""
    try:
        wanted, status = grp.getgrnam(group).gr_gid, os.stat(path)
        if status.st_gid != wanted or not status.st_mode & 0o040:
            os.chown(path, -1, wanted)
            os.chmod(path, 0o640)
    except (KeyError, OSError) as error:
        why = error.strerror if isinstance(error, OSError) else "there is no such group"
        print(f"slurm-gate: fleet.read_group: {group} cannot be given {path}: {why}", file=sys.stderr)


def tend(database: Database, config: Config, now: float) -> None:
    oldest = now - config.fleet["keep_days"] * 86400
    history = min(oldest, now - config.fleet["history_days"] * 86400)
    with database:
        _expire_records(database, oldest, history)
        for rows in _EXPIRED:
            database.execute(f"DELETE FROM {rows}", {"oldest": oldest, "history": history})
    if "read_group" in config.fleet:
        _share(database.execute("PRAGMA database_list").fetchone()[2], config.fleet["read_group"])
