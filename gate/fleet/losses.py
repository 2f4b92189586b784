"""Takes from the nodes' evidence, and from the map, which rails have lost their links and when."""

from __future__ import annotations

import math

from gate.checks.link import AWAITS_SUBNET_MANAGER
from gate.config.cluster import Config
from gate.fabric.map import FabricMap
from gate.fabric.reports import linked_rails
from gate.model.counters import links_lost
from gate.model.record import FindingJson, Record
from gate.store.fleet import Database, nodes, outages, records
from gate.store.fleet.nodes import Checked, NodeStatus

_LATELY_SECONDS = 300


def _down(reading: Checked | Record) -> dict[str, FindingJson]:
    """By rail. A port that waits for the subnet manager has its link."""
    return {
        finding["rail"]: finding
        for finding in reading["findings"]
        if finding["check"] == "link.state"
        and finding["rail"]
        and finding["observed"] not in AWAITS_SUBNET_MANAGER
    }


def _note_up(database: Database, node: str, reading: Checked | Record, seen: float) -> None:
    unread = any(each["check"] == "link.state" for each in reading["unknown"])
    troubled = {finding["rail"] for finding in reading["findings"] if finding["check"] != "link.flap"}
    for _, rail in () if unread else outages.down_links(database, node):
        if rail not in troubled:
            outages.note_up(database, node, rail, seen)


def _just_booted(database: Database, record: Record) -> bool:
    """Whether this is the first that is heard of its boot."""
    last = nodes.last_fetch(database, record["node"])
    before = records.latest(database, record["node"], records.ANY, until=record["time"] - 1e-3, most=1)
    boots = [*(each["boot"] for each in before), *([last.status["boot"]] if last else [])]
    return bool(boots) and record["boot"] not in boots


def note_record(database: Database, record: Record) -> None:
    node, time, window = record["node"], record["time"], record["window"]
    for rail, finding in _down(record).items():
        # Nodes that boot together wait for their links together.
        if finding["severity"] != "warn" or not _just_booted(database, record):
            outages.note_down(database, node, rail, time, time)
    _note_up(database, node, record, time)
    for port in window["ports"] if window else ():
        if window and window["start"] and port["rail"] and (times := links_lost(port["deltas"])):
            outages.note_counted(database, node, port["rail"], window["start"], time, times)


def note_status(database: Database, config: Config, node: str, status: NodeStatus, seen: float) -> None:
    """A link that no health check has recorded as down went down lately, or is not up yet after a boot."""
    if (status.get("uptime") or math.inf) >= config.settings_for(node).link_grace:
        for rail in _down(status["check"]):
            outages.note_down(database, node, rail, seen - _LATELY_SECONDS, seen)
    _note_up(database, node, status["check"], seen)


def note_map(database: Database, earlier: FabricMap, then: float, fabric: FabricMap, now: float) -> None:
    """Commits. A node that has lost every link while its switches stand is merely off."""
    linked, running = linked_rails(fabric), {link.adapter.node for link in fabric.host_links}
    with database:
        for adapter, end, *_ in earlier.host_links:
            node, rail = adapter.node, adapter.rail
            lost = (node, rail) not in linked and (node, rail) not in fabric.unread
            if node and rail and lost and (node in running or end.switch not in fabric.switches):
                outages.note_down(database, node, rail, then, now)
        for link in outages.down_links(database):
            if link in linked:
                outages.note_up(database, *link, now)


def find_outages(database: Database, config: Config) -> None:
    outages.judge(database, config.report["event_nodes"], config.report["event_window"])
