"""Makes one map of what the subnets and the nodes have said in one reading."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from gate.fabric import lldp
from gate.fabric.counters import Totals
from gate.fabric.labels import Labels
from gate.fabric.map import End, FabricMap, HostLink
from gate.fabric.reports import Reports, join, linked_rails, ports_on, unread_rails
from gate.fabric.silence import fill, may_hide_switches
from gate.model.finding import Unknown
from gate.model.nodeset import fold
from gate.model.text import listed, name_order

NOTHING = FabricMap("ibnetdiscover", {}, [])
_NAMED = 8


class Subnet(NamedTuple):
    fabric: FabricMap
    silent: set[End] | None  # as silent_ports() gives them
    totals: Totals | str  # or why there are none


class Assembled(NamedTuple):
    fabric: FabricMap
    seen: FabricMap  # without what was taken from the earlier map
    unknown: list[Unknown]


def few(names: Sequence[str]) -> str:
    return listed([*names[:_NAMED], f"{len(names) - _NAMED:,} more"] if names[_NAMED:] else names)


def merge(maps: Sequence[FabricMap]) -> FabricMap:
    """Its source is that of the first which has a switch."""
    return FabricMap(
        next((each.source for each in maps if each.switches), NOTHING.source),
        {id: switch for each in maps for id, switch in each.switches.items()},
        [link for each in maps for link in each.host_links],
        [link for each in maps for link in each.switch_links],
        [gap for each in maps for gap in each.gaps],
        frozenset(rail for each in maps for rail in each.unread),
    )


def networks(fabric: FabricMap) -> tuple[FabricMap, FabricMap]:
    """The InfiniBand and the Ethernet part. They are judged apart, since LLDP shows no uplinks."""
    ethernet = {id: switch for id, switch in fabric.switches.items() if switch.subnet == lldp.SUBNET}
    infiniband = fabric._replace(
        switches={id: switch for id, switch in fabric.switches.items() if id not in ethernet},
        host_links=[link for link in fabric.host_links if link.end.switch not in ethernet],
    )
    links = [link for link in fabric.host_links if link.end.switch in ethernet]
    return infiniband, FabricMap("lldp", ethernet, links, unread=fabric.unread)


def doubted_nodes(subnets: Sequence[Subnet], reports: Reports, earlier: FabricMap) -> set[str]:
    """Those whose reports may be out of date: an adapter of theirs has gone or moved, or they lack a rail."""
    now = join(merge([subnet.fabric for subnet in subnets]), reports)
    ends = {link.adapter[:2]: link.end for link in now.host_links}
    had = (link for link in networks(earlier)[0].host_links if subnets)
    changed = {link.adapter.node for link in had if ends.get(link.adapter[:2]) != link.end}
    linked = linked_rails(now) | linked_rails(lldp.lldp_map(reports))
    present = {node for node, _ in linked}
    lacking = {
        node
        for node, report in reports.items()
        for port in report.ports
        if port.rail and (node, port.rail) not in linked and node in present
    }
    return {node for node in changed | lacking if node}


def _unseen(seen: FabricMap, earlier: FabricMap, up: Collection[tuple[str, int]]) -> set[str]:
    """The switches of the subnets that were not read, though a node's port in them is up."""
    subnets = {
        earlier.switches[link.end.switch].subnet for link in earlier.host_links if link.adapter[:2] in up
    }
    subnets -= {switch.subnet for id, switch in earlier.switches.items() if id in seen.switches}
    return {id for id, switch in earlier.switches.items() if switch.subnet in subnets}


def _unread(rails: Collection[tuple[str, str]]) -> Iterator[Unknown]:
    if rails:
        nodes, labels = fold(node for node, _ in rails), sorted({rail for _, rail in rails}, key=name_order)
        yield Unknown("fabric.rail", None, f"{nodes}: the far end of rail {listed(labels)} could not be read")


def assemble(subnets: Sequence[Subnet], reports: Reports, earlier: FabricMap, started: float) -> Assembled:
    """What did not answer stays as the earlier map has it. Reports from after the start are taken as fresh."""
    seen, earlier = merge([subnet.fabric for subnet in subnets]), networks(earlier)[0]
    fresh = {node: report for node, report in reports.items() if report.time >= started}
    up = {key for _, port in ports_on(reports, "InfiniBand") if port.up for key in port.keys}
    down = {key for _, port in ports_on(fresh, "InfiniBand") if port.up is False for key in port.keys}
    silent = {end for subnet in subnets for end in subnet.silent or ()}
    staying: list[HostLink] = [link for link in earlier.host_links if link.adapter[:2] not in down]
    fabric, mute, unplaced = fill(
        seen, silent, _unseen(seen, earlier, up), earlier._replace(host_links=staying)
    )
    labels, unknown = Labels(fabric), []
    if mute:
        names = few(sorted(map(labels.name, mute), key=name_order))
        unknown.append(
            Unknown("fabric.rail", None, f"{names}: no answer, so the links are those of an earlier reading")
        )
    why = f"no answer from behind {few([str(labels.place(*end)) for end in unplaced])}" if unplaced else ""
    if may_hide_switches(fabric, unplaced) or any(subnet.silent is None for subnet in subnets):
        fabric = fabric._replace(gaps=[why or "a part of the subnet did not answer"])
    elif unplaced:
        unknown.append(Unknown("fabric.rail", None, why))
    ethernet = lldp.lldp_map(reports)
    fabric = merge([join(fabric if subnets else fabric._replace(source=earlier.source), reports), ethernet])
    unread = unread_rails(fabric, reports, fresh)
    return Assembled(
        fabric._replace(unread=unread), merge([join(seen, reports), ethernet]), [*unknown, *_unread(unread)]
    )
