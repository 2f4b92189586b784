"""Whether a repair has left a node's cables on the wrong leaves, by the far ends in the database."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import cycle, islice

from gate.fabric.design import learn
from gate.fabric.map import Adapter, FabricMap, HostLink, Switch
from gate.fabric.recabling import misplaced
from gate.store.fleet import Database, cables, maps
from gate.store.fleet.cables import Seen

_SAME_REPAIR_SECONDS = 86400
# With so many votes for each moved node, most cables of the group are in order.
_VOTES = 4
Ends = Mapping[str, Mapping[str, Seen]]  # by node and rail


def _extra_voters(ends: Ends, moves: Sequence[Seen], moved: Collection[str]) -> Ends:
    """Copies of the neighbours whose cables have stayed, so that one mistake on most of a rack does not win."""
    left = {end.cable.switch_guid for end in moves}
    neighbours = [
        node for node, own in ends.items() if any(end.cable.switch_guid in left for end in own.values())
    ]
    stayed = [node for node in neighbours if node not in moved]
    copies = islice(cycle(stayed), _VOTES * (len(neighbours) - len(stayed)))
    return {f"{node} {number}": ends[node] for number, node in enumerate(copies)}


def miscabling(database: Database, node: str, peers: Collection[str], since: float) -> str | None:
    """What is wrong with the far ends that have changed after that time. peers are the nodes of its profile."""
    moves = [end for end in cables.former_ends(database, node) if (end.replaced or 0) >= since]
    if not moves:
        return None
    known, stored = cables.all_ends(database), maps.stored_map(database)
    ends = [end for peer in peers for end in known.get(peer, {}).values()]
    switches = {id: Switch(id, name or "", lid) for id, name, lid, _ in (end.cable for end in ends)}
    # The map knows a switch's model, and so its ports' labels.
    switches.update({id: stored.switches[id] for id in switches if stored and id in stored.switches})
    voters: dict[str, Mapping[str, Seen]] = {peer: known[peer] for peer in peers if peer in known}
    voters.update(_extra_voters(voters, moves, cables.moved_nodes(database, since - _SAME_REPAIR_SECONDS)))
    links = [
        HostLink(Adapter(f"{name} {rail}", node=name, rail=rail), end.cable.end)
        for name, own in voters.items()
        for rail, end in own.items()
    ]
    last_move = max(end.replaced or 0 for end in moves)
    standing = {end.cable.switch_guid for end in ends if end.seen >= last_move}
    design = learn(FabricMap("ibnetdiscover", switches, links))
    return misplaced(design, node, {end.rail for end in moves}, standing)
