"""Learn from a map how the fabric is meant to be, by what most of its parts have in common."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gate.fabric.groups import Group, find_groups
from gate.fabric.hosts import Cables, Hosts, find_hosts
from gate.fabric.labels import Labels
from gate.fabric.map import End, FabricMap, HostLink, Port
from gate.fabric.planes import join_planes
from gate.fabric.tiers import Uplinks, find_uplinks, usual_uplinks
from gate.fabric.vote import winner
from gate.model.text import name_order

_PEERS_ASKED = 64


class Leaf(NamedTuple):
    """A switch that hosts are cabled to."""

    rails: tuple[str, ...]  # those that it is meant to carry
    nodes: tuple[str, ...]  # the compute nodes that are cabled to it
    uplinks: Uplinks
    expected_uplinks: int | None  # None if it has no siblings to go by
    siblings: Sequence[str] = ()  # the leaves that it is compared with, itself included


class Design(NamedTuple):
    fabric: FabricMap  # with the planes of each switch joined
    labels: Labels
    hosts: Hosts
    nodes: Mapping[str, Cables]  # the compute nodes
    groups: Sequence[Group]
    group_of: Mapping[str, Group]  # by node
    renamed: frozenset[str]  # nodes whose devices' names say nothing of their rails
    smaller: frozenset[str]  # hosts that may be smaller machines, or nodes that have lost rails
    leaves: Mapping[str, Leaf]  # by id
    host_at: Mapping[End, HostLink]
    cabled: frozenset[End]  # every port that has a link

    @property
    def rail_optimised(self) -> bool:
        """Whether any nodes have their rails on separate leaves, in one order."""
        return any(group.rail_optimised for group in self.groups)

    def leaf_of(self, node: str, rail: str) -> str | None:
        """The id of the switch that the rail is cabled to. Where it belongs is in group_of[node].leaves."""
        link = self.nodes.get(node, {}).get(rail)
        return link.end.switch if link else None

    def usual_port(self, node: str, rail: str) -> Port | None:
        """The port of the rail's leaf that is this node's, if its neighbours' ports follow a rule."""
        peers: Sequence[str] = self.group_of[node].nodes
        if len(peers) < 3:
            peers = list(self.nodes)
        others = [
            self.nodes[peer] for peer in peers[:_PEERS_ASKED] if peer != node and rail in self.nodes[peer]
        ]
        ports: list[Port] = []
        for known, link in self.nodes[node].items():
            step = winner(_step(other[known], other[rail]) for other in others if known in other)
            if known != rail and step is not None:
                ports.append(link.end.port + step if isinstance(link.end.port, int) else link.end.port)
        return winner(ports)


def _step(a: HostLink, b: HostLink) -> int | None:
    if isinstance(a.end.port, int) and isinstance(b.end.port, int):
        return b.end.port - a.end.port
    return 0 if a.end.port == b.end.port else None


def learn(fabric: FabricMap, former: FabricMap | None = None) -> Design:
    """former has the hosts' links that have changed of late, as they were before."""
    fabric = join_planes(fabric)
    hosts = find_hosts(fabric)
    groups, nodes, renamed, smaller = find_groups(
        hosts, find_hosts(join_planes(former)).cables if former else {}
    )
    rails: dict[str, set[str]] = defaultdict(set)
    on_leaf: dict[str, set[str]] = defaultdict(set)
    for group in groups:
        for rail, leaf in group.leaves.items():
            rails[leaf].add(rail)
    for node, cables in nodes.items():
        for link in cables.values():
            on_leaf[link.end.switch].add(node)
    host_count = Counter(link.end.switch for link in fabric.host_links)
    uplinks = find_uplinks(fabric, host_count)
    usual = usual_uplinks(fabric, uplinks, groups, host_count)
    leaves = {
        id: Leaf(
            tuple(sorted(rails[id], key=name_order)),
            tuple(sorted(on_leaf[id], key=name_order)),
            uplinks[id],
            *usual[id],
        )
        for id in uplinks
    }
    group_of = {node: group for group in groups for node in group.nodes}
    host_at = {link.end: link for link in fabric.host_links}
    cabled = frozenset(host_at).union(end for link in fabric.switch_links for end in (link.a, link.b))
    return Design(
        fabric, Labels(fabric), hosts, nodes, groups, group_of, renamed, smaller, leaves, host_at, cabled
    )
