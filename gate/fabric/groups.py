"""Which hosts are compute nodes, which of them share leaves, and which leaf is each rail's.

Hosts of one kind on the same leaves start a group, and a host that differs a little from a group joins it: that
difference is what the checks then report.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from gate.fabric.hosts import Cables, Hosts, name_pattern
from gate.fabric.kinds import ON_PURPOSE, Alike, Kind, Kinds, is_whole
from gate.fabric.vote import winner
from gate.model.text import name_order

_GROUPS_COMPARED = 32  # on one leaf
_IN_ORDER = 0.75  # the share of a kind's cables that are on their rail's leaf, if it is cabled by rail at all
_MAYBE_IN_ORDER = 0.5


class Group(NamedTuple):
    """Nodes that share their leaves."""

    nodes: tuple[str, ...]
    rails: tuple[str, ...]  # those that each should have
    leaves: Mapping[str, str]  # each rail's leaf; none for a rail that no node has, or with a tied vote
    rail_optimised: bool
    disordered: bool = False  # it looks rail-optimised, but too few cables of its kind are in order


class Grouping(NamedTuple):
    groups: list[Group]
    nodes: dict[str, Cables]
    renamed: frozenset[str]  # nodes whose devices have other names than their group's
    smaller: frozenset[str]  # hosts that may be smaller machines, or nodes that have lost rails


class _Forming(NamedTuple):
    kind: Kind
    first: Alike
    hosts: list[str]


def find_groups(hosts: Hosts, former: Mapping[str, Cables]) -> Grouping:
    """former has, by host, where the cables that have changed of late were before."""
    kinds = Kinds(hosts)
    forming = [each for each in _form(hosts, kinds) if kinds.computes(each.kind)]
    nodes, renamed = {}, set()
    homes = [{**_vote(each, hosts, kinds), **_kept(each, hosts, former)} for each in forming]
    in_order: dict[Kind, list[bool]] = defaultdict(list)
    for each, leaves in zip(forming, homes):
        for node in each.hosts:
            cables = hosts.cables[node]
            if hosts.guessed and _has_other_names(cables, each.kind, leaves):
                cables = _by_leaf(cables, each.kind, leaves)
                renamed.add(node)
            nodes[node] = {rail: cables[rail] for rail in _sorted(each.kind) if rail in cables}
            in_order[each.kind] += [
                leaves.get(rail) in (link.end.switch, former.get(node, {}).get(rail, link).end.switch)
                for rail, link in nodes[node].items()
            ]
    shares = {kind: sum(cables) / max(len(cables), 1) for kind, cables in in_order.items()}
    groups = []
    for each, leaves in zip(forming, homes):
        share = shares[each.kind] if _is_spread(hosts.cables[each.first.hosts[0]], each.kind) else 0
        names = tuple(sorted(each.hosts, key=name_order))
        groups.append(
            Group(names, _sorted(each.kind), leaves, share >= _IN_ORDER, _MAYBE_IN_ORDER <= share < _IN_ORDER)
        )
    groups.sort(key=lambda group: name_order(group.nodes[0]))
    expected = {node: len(group.rails) for group in groups for node in group.nodes}
    smaller = frozenset(host for host, kind in kinds.fuller.items() if expected.get(host, 0) < len(kind))
    return Grouping(groups, nodes, frozenset(renamed), smaller)


def _sorted(rails: Kind) -> tuple[str, ...]:
    return tuple(sorted(rails, key=name_order))


def _is_spread(cables: Cables, kind: Kind) -> bool:
    """Whether no leaf has most of the host's rails."""
    return 2 * max(Counter(link.end.switch for link in cables.values()).values()) <= len(kind)


def _form(hosts: Hosts, kinds: Kinds) -> list[_Forming]:
    same: dict[tuple[Kind, frozenset[str], Kind | None], list[str]] = defaultdict(list)
    for name in sorted(hosts.cables):
        cables, fuller = hosts.cables[name], kinds.fuller.get(name)
        leaves = frozenset(link.end.switch for link in cables.values())
        same[frozenset(cables), leaves, fuller if fuller and 2 * len(cables) <= len(fuller) else None].append(
            name
        )
    alikes = [Alike(*key, names) for key, names in same.items()]
    racks = Counter(alike.rails for alike in alikes if kinds.is_rack(alike))

    def precedence(alike: Alike) -> tuple[int, ...]:
        kind = kinds.meant_for(alike, racks[alike.rails])
        return (
            kinds.count[kind] < 2,
            -len(kind),
            -len(alike.hosts),
            -kinds.count[alike.rails],
            -len(alike.leaves),
        )

    groups: list[_Forming] = []
    on_leaf: dict[str, list[int]] = defaultdict(list)
    for alike in sorted(alikes, key=precedence):
        near = sorted({at for leaf in alike.leaves for at in on_leaf[leaf][:_GROUPS_COMPARED]})
        fitting = [groups[at] for at in near if _fits(alike, groups[at], kinds)]
        if fitting:
            max(fitting, key=lambda group: _likeness(alike, group.first, hosts)).hosts.extend(alike.hosts)
            continue
        for leaf in alike.leaves:
            on_leaf[leaf].append(len(groups))
        groups.append(_Forming(kinds.meant_for(alike, racks[alike.rails]), alike, list(alike.hosts)))
    return groups


def _fits(alike: Alike, group: _Forming, kinds: Kinds) -> bool:
    rails, first = alike.rails, group.first
    within = alike.leaves <= first.leaves
    outnumbered = len(alike.hosts) < ON_PURPOSE and 2 * len(alike.hosts) <= len(first.hosts)
    if 2 * len(rails) <= len(group.kind):
        # A storage or management host on the nodes' leaves looks just like a node that has lost most rails.
        rare = kinds.count[rails] < ON_PURPOSE or (
            len(group.kind) == 2 and 10 * kinds.count[rails] <= kinds.count[group.kind]
        )
        few = alike.fuller == group.kind and 2 * kinds.short[rails, group.kind] <= kinds.count[group.kind]
        named_alike = {name_pattern(host) for host in alike.hosts} <= {
            name_pattern(host) for host in first.hosts
        }
        return rails < group.kind and within and (few or (rare and named_alike))
    if 2 * len(alike.leaves & first.leaves) < len(alike.leaves) or len(rails) >= 2 * len(group.kind):
        return False
    if kinds.intended(rails) == group.kind:
        return within or outnumbered or (alike.leaves > first.leaves and rails > first.rails)
    if rails < group.kind:
        return within and (outnumbered or not is_whole(rails))
    enough = len(rails) >= len(group.kind) or not is_whole(rails)
    return kinds.guessed and enough and len(alike.hosts) < ON_PURPOSE and (within or outnumbered)


def _likeness(alike: Alike, first: Alike, hosts: Hosts) -> tuple[int, int]:
    ours, theirs = hosts.cables[alike.hosts[0]], hosts.cables[first.hosts[0]]
    agreeing = sum(
        rail in theirs and theirs[rail].end.switch == link.end.switch for rail, link in ours.items()
    )
    return len(alike.leaves & first.leaves), agreeing


def _vote(group: _Forming, hosts: Hosts, kinds: Kinds) -> dict[str, str]:
    """Each rail's leaf. Hosts with fewer rails than the main kind may be storage, and need a clearer vote."""
    lead = 4 if len(group.kind) < len(kinds.main) and hosts.guessed else 1
    members = [hosts.cables[host] for host in group.hosts]
    # The devices of a host that has lost or gained a card may be numbered anew.
    voters = [cables for cables in members if cables.keys() == group.kind]
    if len(voters) < 2:
        voters = [cables for cables in members if cables.keys() <= group.kind or cables.keys() > group.kind]
    leaves = {
        rail: winner((cables[rail].end.switch for cables in voters if rail in cables), lead)
        for rail in _sorted(group.kind)
    }
    votes = Counter((rail, link.end.switch) for cables in members for rail, link in cables.items())
    backed = {leaf for rail, leaf in leaves.items() if leaf and 2 * votes[rail, leaf] >= len(members)}
    # When a leaf is gone, what is left of its rail are the cables that were crossed to other rails' leaves.
    return {
        rail: leaf
        for rail, leaf in leaves.items()
        if leaf and (leaf not in backed or votes[rail, leaf] >= min(ON_PURPOSE, len(members) / 2))
    }


def _kept(group: _Forming, hosts: Hosts, former: Mapping[str, Cables]) -> dict[str, str]:
    """The leaf that a rail had before its cables moved, as long as one of them has stayed there."""
    kept = {}
    for rail in _sorted(group.kind):
        now = {host: hosts.cables[host][rail] for host in group.hosts if rail in hosts.cables[host]}
        ways = [
            (former.get(host, {}).get(rail, link).end.switch, link.end.switch) for host, link in now.items()
        ]
        leaf = winner(start for start, _ in ways)
        if leaf and (leaf, leaf) in ways and any(start == leaf != end for start, end in ways):
            kept[rail] = leaf
    return kept


def _has_other_names(cables: Cables, kind: Kind, leaves: Mapping[str, str]) -> bool:
    if cables.keys() == kind:
        return False
    if not (cables.keys() < kind or cables.keys() > kind):
        return True
    if all(leaves.get(rail, link.end.switch) == link.end.switch for rail, link in cables.items()):
        return False
    if cables.keys() < kind and cables.keys() != set(_sorted(kind)[: len(cables)]):
        return False  # numbering anew would have left no gap
    # Numbered anew, its devices still reach the leaves in the same order as its neighbours'.
    in_order = iter(leaves.values())
    reached = [cables[rail].end.switch for rail in _sorted(frozenset(cables))]
    on_leaves = [leaf for leaf in reached if leaf in leaves.values()]
    return len(on_leaves) >= min(len(cables), len(kind)) and all(leaf in in_order for leaf in on_leaves)


def _by_leaf(cables: Cables, kind: Kind, leaves: Mapping[str, str]) -> Cables:
    """The cables under the group's names for the rails."""
    left, named = [cables[name] for name in _sorted(frozenset(cables))], {}
    for rail, leaf in leaves.items():
        if link := next((link for link in left if link.end.switch == leaf), None):
            left.remove(link)
            named[rail] = link
    return {**dict(zip(_sorted(kind.difference(named)), left)), **named}
