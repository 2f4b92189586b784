"""fabric.topology: Slurm has a node under another switch than the nodes that it shares its leaves with."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from gate.fabric.design import Design
from gate.fabric.finding import FabricFinding
from gate.fabric.vote import winner
from gate.model.finding import Unknown
from gate.model.nodeset import hostlist

CHECK = "fabric.topology"
SlurmSwitches = Mapping[str, Collection[str]]  # the nodes of each switch or block, of any level


def check_topology(design: Design, slurm: SlurmSwitches) -> Iterator[FabricFinding | Unknown]:
    """Slurm's switches may hold several groups each, or divide a group among them. Only a mix is wrong."""
    # The smallest switch that has a node is the one that it is directly under.
    largest_first = sorted(slurm, key=lambda name: (-len(slurm[name]), name))
    under = {node: name for name in largest_first for node in slurm[name] if node in design.nodes}
    sharing: dict[frozenset[str], list[str]] = defaultdict(list)
    members: dict[str, set[str]] = defaultdict(set)
    for group in design.groups:
        leaves = frozenset(design.leaf_of(node, rail) or "" for node in group.nodes for rail in group.rails)
        sharing[frozenset(group.leaves.values()) or leaves] += [node for node in group.nodes if node in under]
    for node, name in under.items():
        members[name].add(node)
    for nodes in sharing.values():
        ours = set(nodes)
        home = winner((under[node] for node in nodes), lead=1, least=2)
        mixed = [node for node in nodes if 2 * len(members[under[node]] & ours) <= len(members[under[node]])]
        if home:
            yield from (_finding(design, node, under[node], home) for node in mixed if under[node] != home)
        elif mixed and len({under[node] for node in nodes}) > 1:
            why = "they share their leaves, but no switch of Slurm's has most of them"
            yield Unknown(CHECK, None, f"{hostlist(nodes)}: {why}")


def _finding(design: Design, node: str, switch: str, home: str) -> FabricFinding:
    places = tuple(design.labels.place(*link.end) for link in design.nodes[node].values())
    return FabricFinding(
        CHECK,
        f"under {switch} in Slurm",
        f"under {home}, with the other nodes of {places[0].name}",
        f"Move {node} from {switch} to {home} in Slurm's topology, and run: scontrol reconfigure",
        places,
        (node,),
    )
