"""The path beyond the hosts, from the fleet's database and the switches' forwarding tables."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from itertools import islice

from gate.config.cluster import Config
from gate.config.setup import Setup
from gate.fabric import lldp
from gate.fabric.map import FabricMap, HostLink
from gate.fabric.path import Path, find_path, pairs_across_leaves
from gate.fabric.routes import Routes
from gate.fleet.diags import RAILS, Access, trace_routes
from gate.model.nodeset import fold
from gate.model.text import iso_time
from gate.store.fleet import Database, maps, node_ports, switch_counters

MOST_TRACED = 256  # routes


def _trace(
    database: Database,
    config: Config,
    setup: Setup,
    fabric: FabricMap,
    links: Sequence[HostLink],
    seconds: float,
) -> Routes:
    """Each subnet is asked through the first of the nodes that can."""
    pairs, ends = list(islice(pairs_across_leaves(links), MOST_TRACED + 1)), time.monotonic() + seconds
    shut_out = fabric.source != "ibnetdiscover" or RAILS in maps.obstacles(database)
    routes: Routes = {}
    if len(pairs) > MOST_TRACED or shut_out or not (config.fabric["read"] and config.fleet["fetch"]):
        return routes
    subnets = {link.adapter: fabric.switches[link.end.switch].subnet for link in links}
    for subnet in {subnets[a] for a, _ in pairs}:
        within = [(a, b) for a, b in pairs if subnets[a] == subnets[b] == subnet]
        accesses = (
            Access(node, port)
            for adapter in dict.fromkeys(a for a, _ in within)
            for node, report in node_ports.reports(database, adapter.node).items()
            for port in report.ports
            if port.managed and adapter[:2] in port.keys
        )
        for access in islice(accesses, 2):
            left = ends - time.monotonic()
            if left > 0 and (traced := trace_routes(config, setup, access, within, left)):
                routes.update(traced)
                break
    return routes


def _coverage(database: Database, start: float, end: float) -> str:
    first, last = switch_counters.readings_around(database, start, end) or (0, 0)
    if last <= start or first >= end:
        return "The switches' counters were not read around this time."
    if start < switch_counters.whole_since(database):
        return "The rises of the switches' counters in this time are no longer all kept."
    part = "more than this time" if first <= start and end <= last else "only a part of this time"
    return f"The counters were read at {iso_time(first)} and {iso_time(last)}, so they cover {part}."


def path_beyond(
    database: Database,
    config: Config,
    setup: Setup,
    nodes: Collection[str],
    rails: Collection[str] | None,
    start: float,
    end: float,
    trace_seconds: float = 0,
    fabric: FabricMap | None = None,
) -> Path | None:
    """What the switches between these nodes showed in that time, on these rails or on all. None without a map.

    It writes nothing. With trace_seconds it asks a node for the routes, unless links have changed since the start.
    fabric is the map at the start, if the caller has it.
    """
    fabric, wanted = fabric or maps.stored_map(database, start), set(nodes)
    links = [
        link
        for link in (fabric.host_links if fabric else ())
        if link.adapter.node in wanted and link.adapter.rail and (rails is None or link.adapter.rail in rails)
    ]
    if not (fabric and links):
        return None
    traceable = trace_seconds and not maps.link_changes(database, start)
    path = find_path(
        fabric,
        links,
        _trace(database, config, setup, fabric, links, trace_seconds) if traceable else {},
        config.fabric["routing"] == "adaptive",
        switch_counters.errors_between(database, start, end),
        switch_counters.waits_between(database, start, end),
        maps.findings_between(database, start, end),
    )
    if all(fabric.switches[link.end.switch].subnet == lldp.SUBNET for link in links):
        return path._replace(caveats=["LLDP shows only the leaves: no uplinks, and no counters."])
    absent = wanted - {link.adapter.node for link in links}
    unseen = [f"The map has no link of {fold(absent)}."] if absent else []
    return path._replace(caveats=[*path.caveats, *unseen, _coverage(database, start, end)])
