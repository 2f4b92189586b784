"""Tells the nodes of their switches' outages, so that their hooks count those lost links as no flaps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

from gate.config.cluster import Config
from gate.model.cluster import Reservation
from gate.model.nodeset import fold
from gate.policy import markers
from gate.policy.markers import OutageMarker
from gate.scheduler.slurm import Slurm
from gate.store.fleet import Database, outages

# A job's lost links are judged at its end, which may be weeks away.
_DAYS = 30
_MOST_MARKERS = 32
# A link may bounce as its switch comes back. An end that was seen later than this says nothing about when.
_RETURN_SECONDS = 3600


def wanted_markers(
    database: Database, config: Config, known: Collection[str], now: float
) -> Iterator[OutageMarker]:
    """The latest first. known are Slurm's nodes."""
    for outage in outages.recent(database, now - _DAYS * 86400):
        nodes = defaultdict(list)
        for node, rail in outages.cabled_to(database, outage.switch):
            if node in known and config.profile_for(node) and config.settings_for(node).enforcing:
                nodes[rail].append(node)
        since = int(outage.since - config.report["event_window"])
        until = int(min(outage.ended or outage.until, outage.until + _RETURN_SECONDS)) + 1
        yield from (OutageMarker(fold(names), rail, since, until) for rail, names in nodes.items())


def announce(slurm: Slurm, reservations: list[Reservation], wanted: list[OutageMarker]) -> None:
    """Makes Slurm's markers these. Switches of one rail that failed in the same seconds share one."""
    nodes = defaultdict(list)
    for marker in wanted:
        nodes[marker.name].append(marker.nodes)
    names, present = list(nodes)[:_MOST_MARKERS], [marker.name for marker in markers.outages(reservations)]
    for name in names:
        if name not in present:
            slurm.mark(name, fold(nodes[name]))
    for name in present:
        if name not in names:
            slurm.delete_reservation(name)
