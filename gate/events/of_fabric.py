"""The fabric's changes: a switch's outage, a new finding in the map, and what a patrol has found slow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gate.events.changes import Change
from gate.events.comparison import Comparison
from gate.model.nodeset import fold
from gate.store.fleet import maps, outages, sweeps
from gate.store.fleet.events import Told
from gate.store.fleet.outages import SwitchOutage

_OUTAGE = "outage"


def told_outage(comparison: Comparison, outage: SwitchOutage) -> Told:
    """An outage's times move as its nodes' records come in, so one that overlaps a known one is that one."""
    slack = comparison.config.report["event_window"]
    for entry in comparison.told_of(_OUTAGE):
        if (
            entry.subject == outage.switch
            and entry.since - slack <= outage.until
            and outage.since <= entry.until + slack
        ):
            return entry._replace(since=min(entry.since, outage.since), until=max(entry.until, outage.until))
    key = f"{outage.since:.0f}"
    return Told(
        _OUTAGE, outage.switch, key, f"outage-{outage.switch}-{key}", False, outage.since, outage.until
    )


def _outages(comparison: Comparison, of_nodes: Sequence[Change], down: set[str]) -> Iterator[Change]:
    """Each comes before its drains. Adds to down the nodes of the outages that go on."""
    for entry in comparison.told_of(_OUTAGE):
        if entry.until > comparison.oldest:
            comparison.keep(entry)
    for outage in outages.recent(comparison.database, comparison.oldest):
        entry, links = told_outage(comparison, outage), outages.links_of(comparison.database, outage)
        nodes, rails = [link.node for link in links], ",".join(sorted({link.rail for link in links}))
        if not outage.ended:
            down.update(link.node for link in outages.cabled_to(comparison.database, outage.switch))
        if comparison.keep(entry) and (not outage.ended or outage.ended >= comparison.start):
            advice = (
                "It is over, and no node is at fault"
                if outage.ended
                else "Check that switch, and no node's cable"
            )
            text = f"Switch outage: {outage.name} lost rail {rails} of {fold(nodes)}. {advice}"
            when = min([outage.since, *(change.time for change in of_nodes if change.id == entry.id)])
            yield Change(when, "fabric", entry.id, nodes, "link.state", text)


def _findings(comparison: Comparison, down: set[str]) -> Iterator[Change]:
    """A missing rail is no news where an outage or a drain has said so."""
    if not (reading := maps.last_reading(comparison.database)):
        return
    for found in reading.findings:
        place = (found.place.switch_id, found.place.port) if found.place else found.nodes[:1]
        is_new = comparison.keep(Told(found.check, found.node or "", f"{found.rail} {place}"))
        if is_new and not (found.check == "fabric.rail" and found.nodes and down.issuperset(found.nodes)):
            id, text = f"{found.check}-{reading.time:.0f}", f"{found.line()}. {found.action.rstrip('.')}"
            yield Change(reading.time, "fabric", id, found.nodes, found.check, text)


def _slow(comparison: Comparison) -> Iterator[Change]:
    if not (patrol := sweeps.last_patrol(comparison.database)):
        return
    for each in patrol.slow:
        nodes = each.get("nodes", [])
        is_new = comparison.keep(Told("slow", fold(nodes), f"{each['profile']} {each['rail']}"))
        if is_new and patrol.started > comparison.oldest:
            where = fold(nodes) or f"all of profile {each['profile']}"
            text = f"Slow fabric on rail {each['rail']}, {where}: {each['why']}"
            yield Change(
                comparison.now, "fabric", f"slow-{patrol.started:.0f}", nodes, "link.bandwidth", text
            )


def fabric_changes(comparison: Comparison, of_nodes: Sequence[Change]) -> list[Change]:
    down = {node for node, state in comparison.states.items() if state.out_of_service}
    return [*_outages(comparison, of_nodes, down), *_findings(comparison, down), *_slow(comparison)]
