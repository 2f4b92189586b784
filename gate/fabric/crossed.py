"""fabric.crossed: a node's rail is cabled to another rail's leaf."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gate.fabric.design import Design
from gate.fabric.finding import FabricFinding
from gate.fabric.groups import Group
from gate.fabric.hosts import device_name
from gate.fabric.kinds import ON_PURPOSE
from gate.fabric.map import End, HostLink
from gate.model.finding import Unknown
from gate.model.nodeset import hostlist
from gate.model.text import listed

CHECK = "fabric.crossed"


class _Astray(NamedTuple):
    """A cable that is not on its rail's leaf."""

    node: str
    rail: str
    link: HostLink
    home: str  # the leaf that it belongs on

    @property
    def leaf(self) -> str:
        return self.link.end.switch


def check_crossed(design: Design) -> Iterator[FabricFinding | Unknown]:
    crossed: dict[str, list[_Astray]] = defaultdict(list)
    on_leaf: dict[str, list[_Astray]] = defaultdict(list)
    for group in design.groups:
        if not group.rail_optimised:
            continue
        yield from _tied(design, group)
        astray = list(_astray(design, group))
        moves = Counter((cable.home, cable.leaf) for cable in astray)
        elsewhere = []
        for cable in astray:
            # Many cables that take the same way, with none coming back, were laid so: a leaf may carry two rails.
            laid_so = moves[cable.home, cable.leaf] >= ON_PURPOSE and all(
                home != cable.leaf for home, _ in moves
            )
            if _on_another_rail(design, group, cable) and not laid_so:
                crossed[cable.node].append(cable)
                on_leaf[cable.leaf].append(cable)
            else:
                elsewhere.append(cable)
        yield from _elsewhere(design, elsewhere)
    for cables in crossed.values():
        yield _finding(design, cables, [_partner(cable, on_leaf[cable.home]) for cable in cables])
    if design.hosts.guessed and len(design.hosts.unnamed) > sum(map(len, design.nodes.values())):
        yield Unknown(CHECK, None, "most adapters do not name their host; rdma-ndd makes them do so")
    if disordered := [node for group in design.groups if group.disordered for node in group.nodes]:
        why = "they look rail-optimised, but too many cables are out of order to tell which are crossed"
        yield Unknown(CHECK, None, f"{hostlist(disordered)}: {why}")
    if renamed := [node for node in design.renamed if design.group_of[node].rail_optimised]:
        yield Unknown(CHECK, None, f"{hostlist(renamed)}: the devices have other names than the neighbours'")


def _astray(design: Design, group: Group) -> Iterator[_Astray]:
    for node in group.nodes:
        for rail, link in design.nodes[node].items():
            home = group.leaves.get(rail, link.end.switch)
            if home != link.end.switch and node not in design.renamed and rail not in design.hosts.bonded:
                yield _Astray(node, rail, link, home)


def _on_another_rail(design: Design, group: Group, cable: _Astray) -> bool:
    leaf = design.leaves.get(cable.leaf)
    return cable.leaf in group.leaves.values() or bool(leaf and leaf.rails and cable.rail not in leaf.rails)


def _tied(design: Design, group: Group) -> Iterator[Unknown]:
    cabled = {rail for node in group.nodes for rail in design.nodes[node]}
    if tied := [rail for rail in group.rails if rail in cabled and rail not in group.leaves]:
        yield Unknown(
            CHECK, None, f"{hostlist(group.nodes)}: they do not agree on the leaf of rail {listed(tied)}"
        )


def _elsewhere(design: Design, cables: Sequence[_Astray]) -> Iterator[Unknown]:
    nodes = defaultdict(list)
    for cable in cables:
        nodes[cable.rail, cable.leaf, cable.home].append(cable.node)
    name = design.labels.name
    for (rail, leaf, home), names in nodes.items():
        why = f"rail {rail} is on {name(leaf)} and the neighbours' on {name(home)}, which may be meant"
        yield Unknown(CHECK, None, f"{hostlist(names)}: {why}")


def _partner(cable: _Astray, at_home: Sequence[_Astray]) -> _Astray | None:
    """The cable that has changed places with this one: the node's own, or the only one that can have."""
    opposite = [other for other in at_home if other.home == cable.leaf]
    choice = [other for other in opposite if other.node == cable.node] or opposite
    return choice[0] if len(choice) == 1 else None


def _finding(design: Design, cables: Sequence[_Astray], partners: Sequence[_Astray | None]) -> FabricFinding:
    place, name = design.labels.place, design.labels.name
    ends = [cable.link.end for cable in cables]
    steps: dict[frozenset[End], str] = {}
    for cable, partner in zip(cables, partners):
        here = place(*cable.link.end)
        if partner:
            whose = "" if partner.node == cable.node else f", which is {partner.node}'s"
            step = f"swap the cables at {here} and {place(*partner.link.end)}{whose}"
            steps.setdefault(frozenset((cable.link.end, partner.link.end)), step)
            ends.append(partner.link.end)
        else:
            step = f"move the cable at {here} to {place(cable.home, _free_port(design, cable, cables))}"
            steps[frozenset((cable.link.end,))] = step
    action = "; ".join(steps.values())
    return FabricFinding(
        CHECK,
        listed([f"{_called(design, cable)} on {place(*cable.link.end)}" for cable in cables]),
        listed([f"{_called(design, cable)} on {name(cable.home)}" for cable in cables]),
        action[0].upper() + action[1:],
        tuple(place(*end) for end in dict.fromkeys(ends)),
        (cables[0].node,),
        cables[0].rail,
    )


def _free_port(design: Design, cable: _Astray, moving: Sequence[_Astray]) -> int | str | None:
    vacated = [other.link.end.port for other in moving if other.leaf == cable.home]
    if len(vacated) == 1:
        return vacated[0]
    port = design.usual_port(cable.node, cable.rail)
    return None if port is None or End(cable.home, port) in design.host_at else port


def _called(design: Design, cable: _Astray) -> str:
    return device_name(cable.link.adapter) if design.hosts.guessed else f"rail {cable.rail}"
