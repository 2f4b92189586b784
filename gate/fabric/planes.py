"""A Quantum-X800 is four chips, and each of its cables four links. People handle boxes and cables."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TypeVar

from gate.fabric.labels import chassis, plane
from gate.fabric.map import End, FabricMap, HostLink, SwitchLink, lane_speed

Link = TypeVar("Link", HostLink, SwitchLink)


def join_planes(fabric: FabricMap) -> FabricMap:
    """The map with one switch for each box, under its first plane's id, and one link for each cable."""
    box_of = _boxes(fabric)
    if not box_of:
        return fabric

    def on_box(end: End) -> End:
        return End(box_of.get(end.switch, end.switch), end.port)

    to_hosts: dict[End, list[HostLink]] = defaultdict(list)
    for link in sorted(fabric.host_links, key=lambda link: (link.adapter.port, link.adapter.id)):
        # An adapter shows each plane as a port.
        adapter = link.adapter._replace(port=1) if link.end.switch in box_of else link.adapter
        to_hosts[on_box(link.end)].append(link._replace(adapter=adapter, end=on_box(link.end)))
    between: dict[frozenset[End], list[SwitchLink]] = defaultdict(list)
    for trunk in fabric.switch_links:
        a, b = on_box(trunk.a), on_box(trunk.b)
        if a.switch != b.switch:
            between[frozenset((a, b))].append(trunk._replace(a=a, b=b))
    return fabric._replace(
        switches={id: switch for id, switch in fabric.switches.items() if box_of.get(id, id) == id},
        host_links=[_cable(links) for links in to_hosts.values()],
        switch_links=[_cable(links) for links in between.values()],
    )


def _boxes(fabric: FabricMap) -> dict[str, str]:
    chips = [switch for switch in fabric.switches.values() if plane(switch)]
    uses = Counter(chip.description for chip in chips)
    shared = {chassis(chip) for chip in chips if uses[chip.description] > 1}
    first: dict[str, str] = {}
    return {
        chip.id: first.setdefault(
            (chip.system or chip.id) if chassis(chip) in shared else chassis(chip), chip.id
        )
        for chip in sorted(chips, key=lambda chip: chip.description)
    }


def _cable(links: Sequence[Link]) -> Link:
    slowest = min(links, key=lambda link: lane_speed(link.speed))
    return links[0]._replace(width=sum(link.width or 0 for link in links) or None, speed=slowest.speed)
