"""The table node_ports: what each node last said about its ports."""

from __future__ import annotations

import json
from collections.abc import Sequence

from gate.fabric.reports import NodePort, Report
from gate.store.fleet.rows import Database, insert


def note_ports(database: Database, node: str, ports: Sequence[NodePort] | None, now: float) -> None:
    """None says that the node was asked in vain, and keeps its last report."""
    insert(database, "node_ports", "IGNORE", node=node, tried=now)
    database.execute("UPDATE node_ports SET tried = ? WHERE node = ?", (now, node))
    if ports is not None:
        body = json.dumps([port._asdict() for port in ports], separators=(",", ":"))
        database.execute("UPDATE node_ports SET time = ?, body = ? WHERE node = ?", (now, body, node))


def reports(database: Database, node: str | None = None) -> dict[str, Report]:
    """Every node's, or one's."""
    query = "SELECT node, time, body FROM node_ports WHERE body IS NOT NULL" + " AND node = ?" * bool(node)
    return {
        name: Report(time, list(map(NodePort.from_json, json.loads(body))))
        for name, time, body in database.execute(query, [node] if node else [])
    }


def last_tried(database: Database) -> dict[str, float]:
    return dict(map(tuple, database.execute("SELECT node, tried FROM node_ports")))
