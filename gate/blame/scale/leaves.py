"""Tells a slow switch from slow nodes, given the nodes that a loss has stayed with."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from gate.blame.scale.records import Layout, Loss, Nodes
from gate.model.scale import Follows
from gate.model.text import name_order

_MOST_OF_A_LEAF = 2 / 3
# Without a map, so many neighbours, or so many nodes in all, are likelier to share a switch than a fate.
_MANY_NEIGHBOURS, _MANY = 4, 8
_PARTS = 4


class Part(NamedTuple):
    follows: Follows
    nodes: Nodes


def places(layout: Layout) -> dict[str, object]:
    """The nodes, leaf by leaf, each with its leaves. One that has none gets its part of the order of names."""
    nodes = sorted(layout.nodes, key=name_order)
    by_place: defaultdict[object, list[str]] = defaultdict(list)
    for position, node in enumerate(nodes):
        switches = tuple(filter(None, (rail.get(node) for rail in layout.leaves.values())))
        by_place[switches or position * _PARTS // len(nodes)].append(node)
    return {node: place for place, members in by_place.items() for node in members}


def _is_placed(layout: Layout, node: str) -> bool:
    return any(node in rail for rail in layout.leaves.values())


def _members(layout: Layout) -> dict[tuple[str | None, str], Nodes]:
    """The nodes under test on each leaf, by its rail and name."""
    found: defaultdict[tuple[str | None, str], list[str]] = defaultdict(list)
    for rail, switches in layout.leaves.items():
        for node in filter(switches.get, layout.nodes):
            found[rail, switches[node]].append(node)
    return {leaf: tuple(nodes) for leaf, nodes in found.items()}


def switches_of(layout: Layout, nodes: Nodes, rails: Collection[str]) -> tuple[str, ...]:
    """The leaves that have just these nodes: on these rails, if there are any."""
    own = [leaf for leaf, members in _members(layout).items() if members == nodes]
    on_rails = [leaf for leaf in own if leaf[0] in rails]
    return tuple(dict.fromkeys(switch for _, switch in on_rails or own))


def divide(
    layout: Layout, culprits: Collection[str], low: Collection[str], good_runs: Iterable[Nodes]
) -> Iterator[Part]:
    """Sorts the culprits into leaves, groups that may share a switch, and nodes that are slow by themselves.

    low are nodes that have not been clearly good with strangers.
    """
    left = set(culprits)
    for members in sorted(_members(layout).values(), key=len, reverse=True):
        slow = left.intersection(members)
        if len(slow) > 2:  # A slight loss leaves many of a leaf's nodes just short of being culprits.
            slow.update(node for node in members if node in low)
        if len(slow) >= max(2, _MOST_OF_A_LEAF * len(members)):
            left.difference_update(members)
            yield Part("leaf", members)
    order = list(places(layout))
    # Nodes that are good with each other are not slow by themselves.
    group = {node for run in good_runs if len(left.intersection(run)) > len(run) / 2 for node in run}
    unplaced = {node for node in left if not _is_placed(layout, node)}
    for among, run in groupby(order, unplaced.__contains__):
        if among and len(neighbours := set(run)) >= _MANY_NEIGHBOURS:
            group.update(neighbours)
    if len(unplaced - group) >= _MANY:
        group |= unplaced
    if group:
        yield Part("group", tuple(node for node in order if node in group))
    yield from (Part("node", (node,)) for node in order if node in left and node not in group)


def shares_a_leaf(layout: Layout, node: str) -> bool:
    return any(node in members and len(members) > 1 for members in _members(layout).values())


def leaf_count(layout: Layout) -> int:
    """On the rail that has most."""
    return max(Counter(rail for rail, _ in _members(layout)).values(), default=0)


def join_neighbours(layout: Layout, losses: list[Loss]) -> list[Loss]:
    """Where no leaf is known, a group takes in the nodes and groups next to it, which other sizes have shown."""
    loss_of = {node: loss for loss in losses if loss.follows in ("node", "group") for node in loss.nodes}
    for joined, run in groupby(places(layout), lambda node: node in loss_of and not _is_placed(layout, node)):
        parts = {loss_of[node] for node in run} if joined else set()
        if first := next((loss for loss in losses if loss in parts and loss.follows == "group"), None):
            nodes = sorted({node for part in parts for node in part.nodes}, key=name_order)
            whole = first._replace(nodes=tuple(nodes))
            losses = [
                whole if loss is first else loss for loss in losses if loss is first or loss not in parts
            ]
            loss_of.update(dict.fromkeys(nodes, whole))
    return losses
