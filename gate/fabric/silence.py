"""What a discovery has left out because it did not answer. ibnetdiscover tells of it only on standard error."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from gate.fabric.map import End, FabricMap, guid

_ORIGIN = re.compile(r"# Initiated from node [0-9a-f]{16} port ([0-9a-f]{16})")
# A directed route, and the attribute that was asked at its end.
_UNANSWERED = re.compile(r"dlid \d+; 0((?:,\d{1,3}){0,64}) Attr 0x(1[15]):(\d{1,3})\) bad status")
_NODE_INFO = "11"


class Filled(NamedTuple):
    fabric: FabricMap
    mute: set[str]  # the switches that come from the earlier map
    unplaced: list[End]  # silent ports at which the earlier map has nothing either


def peers(fabric: FabricMap) -> dict[End, End]:
    """The other end of each link between switches."""
    return {near: far for a, b, *_ in fabric.switch_links for near, far in ((a, b), (b, a))}


def silent_ports(fabric: FabricMap, dump: str, errors: str) -> set[End] | None:
    """The ports behind which something did not answer. None if one of them cannot be found in the map."""
    origin = _ORIGIN.search(dump[:1000])
    first = next(
        (k.end for k in fabric.host_links if origin and k.adapter.port_guid == guid(origin[1])), None
    )
    far, hosts, silent = peers(fabric), {link.end for link in fabric.host_links}, set()
    for route, attribute, number in _UNANSWERED.findall(errors):
        # The first hop leaves the adapter, and each further one names a port of the switch reached.
        left, reached = None, first
        for port in route.split(",")[2:]:
            if not reached:
                return None
            left = End(reached.switch, int(port))
            reached = far.get(left)
        if attribute != _NODE_INFO and reached:  # the switch itself fell silent, on one port or on all
            last = fabric.switches[reached.switch].ports or 0
            silent |= {
                End(reached.switch, port) for port in ([int(number)] if int(number) else range(1, last + 1))
            }
        elif left:
            silent.add(left)
        else:
            return None
    return silent - far.keys() - hosts


def _reach(start: Iterable[str], earlier: FabricMap, present: Collection[str]) -> set[str]:
    """These switches of the earlier map and all beyond them, as far as the present map lacks them."""
    beside: dict[str, set[str]] = {}
    for near, far in peers(earlier).items():
        beside.setdefault(near.switch, set()).add(far.switch)
    found: set[str] = set()
    front = set(start)
    while front := {switch for switch in front if switch not in present and switch not in found}:
        found |= front
        front = {other for switch in front for other in beside.get(switch, ())}
    return found


def fill(fabric: FabricMap, silent: Collection[End], unseen: Iterable[str], earlier: FabricMap) -> Filled:
    """Takes from the earlier map what lies behind the silent ports, and the unseen switches with their subnets."""
    before = peers(earlier)
    mute = _reach(
        [*unseen, *(before[end].switch for end in silent if end in before)], earlier, fabric.switches
    )

    def hidden(end: End) -> bool:
        return end in silent or end.switch in mute

    seen = {link.adapter[:2] for link in fabric.host_links}
    hosts = [link for link in earlier.host_links if hidden(link.end) and link.adapter[:2] not in seen]
    links = [link for link in earlier.switch_links if hidden(link.a) and hidden(link.b)]
    placed = {link.end for link in hosts} | {end for link in links for end in (link.a, link.b)}
    filled = fabric._replace(
        switches={**fabric.switches, **{id: earlier.switches[id] for id in mute}},
        host_links=[*fabric.host_links, *hosts],
        switch_links=[*fabric.switch_links, *links],
    )
    return Filled(filled, mute, sorted(end for end in silent if end not in placed))


def may_hide_switches(fabric: FabricMap, silent: Sequence[End]) -> bool:
    """False if each is a leaf's port of a number at which leaves have only hosts, as with one hung node."""
    leaves = {link.end.switch for link in fabric.host_links}
    numbers = {link.end.port for link in fabric.host_links}
    numbers -= {end.port for end in peers(fabric) if end.switch in leaves}
    return not all(end.switch in leaves and end.port in numbers for end in silent)
