"""What a fabric is expected to have, by what it had."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gate.fabric.counters import linked_ends
from gate.fabric.map import FabricMap, HostLink, Switch, SwitchLink
from gate.fabric.reports import Reports, linked_rails


class Dated(NamedTuple):
    link: SwitchLink
    since: float
    until: float | None


class Past(NamedTuple):
    """What has left the map of late, the earliest first. Of the links between switches, also those that came."""

    switches: list[Switch]
    host_links: list[HostLink]
    switch_links: list[Dated]


def _not_replaced(fabric: FabricMap, changes: Sequence[Dated]) -> list[SwitchLink]:
    """An uplink is not lost if its leaf has since got one on a new port."""
    lost = {each.link[:2]: each for each in changes if each.until}
    old_ends = {end for ends in lost for end in ends}
    leaves = {link.end.switch for link in fabric.host_links}
    gains: dict[str, list[float]] = {}
    for link, since, until in changes:
        for end in (link.a, link.b):
            if not until and end.switch in leaves and end not in old_ends:
                gains.setdefault(end.switch, []).append(since)
    links = []
    for link, _, until in sorted(lost.values(), key=lambda each: -(each.until or 0)):
        later = (
            times
            for end in (link.a, link.b)
            if (times := gains.get(end.switch)) and times[-1] >= (until or 0)
        )
        if times := next(later, None):
            times.pop()
        else:
            links.append(link)
    return links


def former_map(fabric: FabricMap, past: Past) -> FabricMap:
    """The earliest link of each rail whose link has changed of late, if its switch is still there."""
    first: dict[object, HostLink] = {}
    for link in past.host_links:
        adapter = link.adapter
        if link.end.switch in fabric.switches:
            first.setdefault((adapter.node, adapter.rail) if adapter.node else adapter[:2], link)
    return FabricMap(fabric.source, fabric.switches, list(first.values()))


def expected_map(fabric: FabricMap, past: Past, reports: Reports) -> FabricMap:
    """The map, with each lost link whose ports are still free. Of a subnet that is out of sight, nothing is lost."""
    subnets = {switch.subnet for switch in fabric.switches.values()}
    known = {**{each.id: each for each in past.switches if each.subnet in subnets}, **fabric.switches}
    used, hosts, links = set(linked_ends(fabric)), list(fabric.host_links), list(fabric.switch_links)
    adapters = {link.adapter[:2] for link in hosts}
    lacking = {(node, port.rail) for node, report in reports.items() for port in report.ports} - linked_rails(
        fabric
    )
    for host in reversed(past.host_links):
        rail = host.adapter.node, host.adapter.rail
        wanted = all(rail) and rail in lacking if reports else host.adapter[:2] not in adapters
        if wanted and host.end.switch in known and host.end not in used:
            hosts.append(host)
            used.add(host.end)
            lacking -= {rail}
    for link in _not_replaced(fabric, past.switch_links):
        if all(end.switch in known and end not in used for end in (link.a, link.b)):
            links.append(link)
            used |= {link.a, link.b}
    return FabricMap(fabric.source, {end.switch: known[end.switch] for end in used}, hosts, links)
