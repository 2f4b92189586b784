"""Which links between switches can carry the traffic among some adapters."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from gate.fabric.map import End, FabricMap, guid

# The search from each leaf crosses the whole fabric. A job on more leaves than this uses nearly all of it.
MOST_LEAVES = 64
_TRACE = re.compile(r"(?m)^From ca \{(0x[0-9a-f]{16})\}.*\n((?:\[.*\n){1,64})To ca \{(0x[0-9a-f]{16})\}")
_HOP = re.compile(r"(?m)^\[(\d{1,3})\] -> \w+ port \{(0x[0-9a-f]{16})\}")

Routes = dict[
    tuple[str, str], list[End]
]  # from one adapter to another: the port by which each switch sends on


def parse_traces(output: str) -> Routes:
    """The whole routes in the output of ibtracert."""
    routes = {}
    for source, lines, target in _TRACE.findall(output):
        hops = _HOP.findall(lines)
        routes[source, target] = [End(guid(at), int(out)) for (_, at), (out, _) in zip(hops, hops[1:])]
    return routes


def _shortest_steps(beside: dict[str, set[str]], source: str, targets: set[str]) -> Iterator[tuple[str, str]]:
    """Each pair of neighbouring switches on a shortest way from the source to a target."""
    levels, seen = [{source}], {source}
    while levels[-1] and not targets <= seen:
        levels.append(set().union(*(beside.get(switch, ()) for switch in levels[-1])) - seen)
        seen |= levels[-1]
    onward: set[str] = set()
    for level, before in zip(levels[:0:-1], levels[-2::-1]):
        steps = [(last, switch) for switch in onward | (level & targets) for last in beside[switch] & before]
        yield from steps
        onward = {last for last, _ in steps}


def possible_ports(fabric: FabricMap, groups: Collection[set[str]]) -> set[End]:
    """Both ends of each link on a shortest way between two leaves of a group: adaptive routing picks among them."""
    groups = [leaves for leaves in groups if len(leaves) > 1]
    if sum(map(len, groups)) > MOST_LEAVES:
        return {end for link in fabric.switch_links for end in (link.a, link.b)}
    beside: dict[str, set[str]] = {}
    for a, b, *_ in fabric.switch_links:
        beside.setdefault(a.switch, set()).add(b.switch)
        beside.setdefault(b.switch, set()).add(a.switch)
    steps = {step for leaves in groups for leaf in leaves for step in _shortest_steps(beside, leaf, leaves)}
    return {end for a, b, *_ in fabric.switch_links if (a.switch, b.switch) in steps for end in (a, b)}
