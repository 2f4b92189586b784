"""fabric.rail: a node lacks a rail that its neighbours have, or that it had. Many at once are one leaf's fault."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gate.fabric.design import Design
from gate.fabric.finding import FabricFinding, Place
from gate.fabric.groups import Group
from gate.fabric.kinds import ON_PURPOSE
from gate.fabric.map import End, Port
from gate.fabric.vote import winner
from gate.model.finding import Unknown
from gate.model.nodeset import hostlist
from gate.model.text import counted, listed, name_order

CHECK = "fabric.rail"
_GROUPS_ASKED = 8


class _Lack(NamedTuple):
    node: str
    rail: str
    leaf: str | None  # where the cable belongs
    port: Port | None


def check_rails(design: Design, earlier: Design | None) -> Iterator[FabricFinding | Unknown]:
    by_leaf: dict[str, list[_Lack]] = defaultdict(list)
    by_node: dict[str, list[_Lack]] = defaultdict(list)
    unnamed = Counter(link.end.switch for link in design.hosts.unnamed)
    doubtful, leafless = [], []
    smaller = set(design.smaller)
    for lack in _lacks(design, earlier):
        smaller.discard(lack.node)
        if _may_be_there(design, lack, unnamed):
            doubtful.append(lack.node)
        elif lack.leaf:
            by_leaf[lack.leaf].append(lack)
        else:
            leafless.append(lack)
    for leaf, lacks in by_leaf.items():
        nodes = {lack.node for lack in lacks}
        left = len(design.leaves[leaf].nodes) if leaf in design.leaves else 0
        if not left or len(nodes) >= max(left, ON_PURPOSE):
            yield _known_leaf(design, earlier, leaf, lacks)
        else:
            for lack in lacks:
                by_node[lack.node].append(lack)
    yield from _without_leaf(design, leafless, by_node)
    yield from (_node(design, lacks) for lacks in by_node.values())
    if doubtful:
        why = "a rail is not found by name, but its leaf has an adapter that may be it"
        yield Unknown(CHECK, None, f"{hostlist(doubtful)}: {why}")
    if smaller:
        why = "named like nodes with more rails; either built smaller, or rails or their leaves are absent"
        yield Unknown(CHECK, None, f"{hostlist(smaller)}: {why}")
    most = max((len(group.rails) for group in design.groups if group.rail_optimised), default=0)
    if most in (3, 7) and design.hosts.guessed and not earlier:
        yield Unknown(CHECK, None, f"nodes have {most} rails and none has more: a whole rail may be absent")


def _lacks(design: Design, earlier: Design | None) -> Iterator[_Lack]:
    lacks = {}
    for node, cables in design.nodes.items():
        group = design.group_of[node]
        for rail in group.rails:
            if rail not in cables:
                lacks[node, rail] = _Lack(node, rail, group.leaves.get(rail), design.usual_port(node, rail))
    for lack in _lost(design, earlier) if earlier else ():
        known = lacks.get((lack.node, lack.rail))
        if not known or known.leaf in (None, lack.leaf):
            lacks[lack.node, lack.rail] = lack
    return (lack for key, lack in lacks.items() if key not in design.fabric.unread)


def _lost(design: Design, earlier: Design) -> Iterator[_Lack]:
    """A node that is gone altogether is switched off, unless its leaf has gone with it."""
    sees_switches = design.fabric.source != "lldp"
    for node, cables in earlier.nodes.items():
        present = design.nodes.get(node) or design.hosts.cables.get(node, {})
        for rail, link in cables.items():
            leaf_gone = sees_switches and link.end.switch not in design.fabric.switches
            if (0 < len(present) < len(cables) and rail not in present) or (
                not present and leaf_gone and not _any_left(design, earlier, node)
            ):
                yield _Lack(node, rail, *link.end)


def _any_left(design: Design, earlier: Design, node: str) -> bool:
    return any(link.end.switch in design.fabric.switches for link in earlier.nodes[node].values())


def _may_be_there(design: Design, lack: _Lack, unnamed: Counter[str]) -> bool:
    """Whether the cable may be in place, with an adapter that has no name or a stale one."""
    if lack.leaf is None:
        return False
    if not design.hosts.guessed:  # an adapter that was changed after its node last reported
        there = design.host_at.get(End(lack.leaf, lack.port)) if lack.port else None
        return there is not None and there.adapter.node is None
    if lack.port is None:
        return unnamed[lack.leaf] > 0
    there = design.host_at.get(End(lack.leaf, lack.port))
    if there is not None:
        return unnamed[lack.leaf] > 0 or there.adapter.description.split()[0] not in design.nodes
    others = {link.end.switch for link in design.nodes.get(lack.node, {}).values()} - {lack.leaf}
    return unnamed[lack.leaf] > max((unnamed[leaf] for leaf in others), default=0) and not _in_step(
        design, lack
    )


def _in_step(design: Design, lack: _Lack) -> bool:
    """Whether every neighbour has this rail on its usual port, so that an empty one means something."""
    peers = design.group_of[lack.node].nodes if lack.node in design.group_of else ()
    cabled = [(peer, design.nodes[peer][lack.rail]) for peer in peers if lack.rail in design.nodes[peer]]
    return len(cabled) > 1 and all(
        design.usual_port(peer, lack.rail) == link.end.port for peer, link in cabled
    )


def _node(design: Design, lacks: Sequence[_Lack]) -> FabricFinding:
    node = lacks[0].node
    has = len(design.nodes.get(node) or design.hosts.cables[node])
    places = tuple(_empty_port(design, lack.leaf, lack.port) for lack in lacks if lack.leaf)
    rails = listed([lack.rail for lack in lacks])
    which = f"what its neighbours call {rails}" if node in design.renamed else f"rail {rails}"
    where = f" to {listed([str(place) for place in places])}" if places else ""
    return FabricFinding(
        CHECK,
        f"{counted(has, 'rail')}, with no link on {which}",
        counted(has + len(lacks), "rail"),
        f"Check the adapter with ibstat on the node, then reseat or replace the cable{where}",
        places,
        (node,),
        lacks[0].rail,
    )


def _empty_port(design: Design, leaf: str, port: Port | None) -> Place:
    return design.labels.place(leaf, None if port is None or End(leaf, port) in design.host_at else port)


def _known_leaf(design: Design, earlier: Design | None, leaf: str, lacks: Sequence[_Lack]) -> FabricFinding:
    if leaf in design.fabric.switches or not earlier:
        place = design.labels.place(leaf)
        return _leaf(
            lacks, "the leaf has lost many links", f"Check the ports and the log of {place}", (place,)
        )
    place = earlier.labels.place(leaf)
    return _leaf(lacks, "the leaf is absent", f"Check the power and the uplinks of {place}", (place,))


def _leaf(lacks: Sequence[_Lack], seen: str, action: str, places: tuple[Place, ...] = ()) -> FabricFinding:
    nodes = tuple(sorted({lack.node for lack in lacks}, key=name_order))
    rails = sorted({lack.rail for lack in lacks}, key=name_order)
    return FabricFinding(
        CHECK,
        f"{seen}: no rail {listed(rails)} on {counted(len(nodes), 'node')}, {hostlist(nodes)}",
        "a link from each of them",
        action,
        places,
        nodes,
        rails[0],
    )


def _without_leaf(
    design: Design, lacks: Sequence[_Lack], by_node: dict[str, list[_Lack]]
) -> Iterator[FabricFinding | Unknown]:
    """One finding for each leaf that a whole group lacks. What is no leaf's fault is added to by_node."""
    together: dict[tuple[str, str], list[_Lack]] = defaultdict(list)
    for lack in lacks:
        group = design.group_of[lack.node]
        cabled = sum(lack.rail in design.nodes[node] for node in group.nodes)
        if not group.rail_optimised or cabled >= min(ON_PURPOSE, len(group.nodes) / 2):
            by_node[lack.node].append(lack)
            continue
        # Rails that share a leaf in another group have one absent leaf here.
        model = next((other for other in design.groups if lack.rail in other.leaves), None)
        together[group.nodes[0], model.leaves[lack.rail] if model else lack.rail].append(lack)
    for (first, _), lacking in together.items():
        group = design.group_of[first]
        if len(group.nodes) == 1:
            by_node[first] += lacking
        elif other := _unnamed_leaf(design, lacking):
            why = f"rail {lacking[0].rail} is not found by name, but may be on {design.labels.name(other)}"
            yield Unknown(CHECK, None, f"{hostlist(group.nodes)}: {why}")
        else:
            yield _absent_leaf(design, group, lacking)


def _absent_leaf(design: Design, group: Group, lacks: Sequence[_Lack]) -> FabricFinding:
    name = _likely_name(design, group, lacks[0].rail)
    namesake = next((id for id in design.fabric.switches if design.labels.name(id) == name), None)
    if namesake and namesake not in design.leaves:
        return _known_leaf(design, None, namesake, lacks)
    beside = design.labels.name(next(iter(design.nodes[lacks[0].node].values())).end.switch)
    if name and not namesake:
        return _leaf(
            lacks, f"a leaf is absent, probably {name}", f"Check the power and the uplinks of {name}"
        )
    return _leaf(
        lacks, "a leaf is absent", f"Check the power and the uplinks of the leaf that belongs with {beside}"
    )


def _unnamed_leaf(design: Design, lacks: Sequence[_Lack]) -> str | None:
    """The one leaf with no nodes that has unnamed adapters on all these nodes' ports. Several are an unnamed rack."""
    ports = {next(iter(design.nodes[lack.node].values())).end.port for lack in lacks}
    taken: dict[str, set[Port]] = defaultdict(set)
    for link in design.hosts.unnamed:
        taken[link.end.switch].add(link.end.port)
    fitting = [id for id, leaf in design.leaves.items() if not leaf.nodes and ports <= taken[id]]
    return fitting[0] if len(fitting) == 1 else None


def _likely_name(design: Design, group: Group, rail: str) -> str | None:
    """The name that stands to this group's leaves as the rail's leaf stands to the leaves of other groups."""
    name = design.labels.name
    models = [other for other in design.groups if rail in other.leaves][:_GROUPS_ASKED]
    guesses = (
        _by_analogy(name(model.leaves[known]), name(model.leaves[rail]), name(leaf))
        for model in models
        for known, leaf in group.leaves.items()
        if known in model.leaves
    )
    return winner(guesses, least=min(2, len(models) * len(group.leaves)))


def _by_analogy(a: str, b: str, c: str) -> str | None:
    """What is to c as b is to a, if the three differ in their numbers and words but not in their form."""
    parts = [re.findall(r"\d+|\D+", name) for name in (a, b, c)]
    if len(set(map(len, parts))) > 1 or any(x != y and x != z for x, y, z in zip(*parts)):
        return None
    return "".join(z if x == y else y for x, y, z in zip(*parts))
