"""Whether a repair has left a node's cables on the wrong leaves, by the far ends in the database."""

from __future__ import annotations

from collections.abc import Collection

from gate.fabric.design import learn
from gate.fabric.map import Adapter, FabricMap, HostLink, Switch
from gate.fabric.recabling import misplaced
from gate.store.fleet import Database, cables, maps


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
    links = [HostLink(Adapter(f"{e.node} {e.rail}", node=e.node, rail=e.rail), e.cable.end) for e in ends]
    last_move = max(end.replaced or 0 for end in moves)
    standing = {end.cable.switch_guid for end in ends if end.seen >= last_move}
    design = learn(FabricMap("ibnetdiscover", switches, links))
    return misplaced(design, node, {end.rail for end in moves}, standing)
