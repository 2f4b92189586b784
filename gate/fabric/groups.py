"""Which hosts are compute nodes, which of them share leaves, and which leaf is each rail's.

A host's kind is the set of its rails' names. Hosts of one kind on the same leaves start a group, and a host that
differs a little from a group joins it: that difference is what the checks then report.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from gate.fabric.hosts import Cables, Hosts, name_pattern
from gate.fabric.vote import winner
from gate.model.text import name_order

Kind = frozenset[str]

ON_PURPOSE = 3  # so many hosts that differ in the same way were built that way
_KINDS_COMPARED = 32
_GROUPS_COMPARED = 32  # on one leaf
_FEWEST_RAILS = 3  # of a compute node that is not of the main kind; storage hosts have one or two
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


class _Alike(NamedTuple):
    """Hosts with the same rails on the same set of leaves."""

    rails: Kind
    leaves: frozenset[str]
    fuller: Kind | None  # the kind that they are built like, and have at most half of
    hosts: list[str]


class _Forming(NamedTuple):
    kind: Kind
    first: _Alike
    hosts: list[str]


def find_groups(hosts: Hosts, former: Mapping[str, Cables]) -> Grouping:
    """former has, by host, where the cables that have changed of late were before."""
    kinds = _Kinds(hosts)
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


def _is_whole(rails: Kind) -> bool:
    """Machines are built with 1, 2, 4, 8 or 16 rails."""
    return len(rails) & (len(rails) - 1) == 0


def _is_spread(cables: Cables, kind: Kind) -> bool:
    """Whether no leaf has most of the host's rails."""
    return 2 * max(Counter(link.end.switch for link in cables.values()).values()) <= len(kind)


def _build(name: str, cables: Cables) -> set[tuple[str, str | None]]:
    return {(name_pattern(name), link.adapter.model) for link in cables.values()}


class _Kinds:
    """How many hosts have each set of rails, and which set they are meant to have."""

    def __init__(self, hosts: Hosts) -> None:
        self.guessed = hosts.guessed
        self.count = Counter(frozenset(cables) for cables in hosts.cables.values())
        self._builds: dict[Kind, set[tuple[str, str | None]]] = defaultdict(set)
        self._leaves: dict[Kind, Counter[frozenset[str]]] = defaultdict(Counter)
        for name, cables in hosts.cables.items():
            kind = frozenset(cables)
            self._builds[kind].update(_build(name, cables))
            self._leaves[kind][frozenset(link.end.switch for link in cables.values())] += 1
        ranked = sorted(self.count, key=lambda kind: (-self.count[kind], -len(kind), sorted(kind)))
        self._common = [kind for kind in ranked[:_KINDS_COMPARED] if self.count[kind] > 1]
        self._intended: dict[Kind, Kind] = {}
        most = max(self._common or ranked, key=lambda kind: self.count[kind] * len(kind), default=frozenset())
        self.main = self.intended(most)
        self.fuller = self._fuller_kinds(hosts) if hosts.guessed else {}
        self.short = Counter((frozenset(hosts.cables[host]), kind) for host, kind in self.fuller.items())

    def _fuller_kinds(self, hosts: Hosts) -> dict[str, Kind]:
        """By host, the kind of compute nodes whose names and adapters it has, but only some of their rails."""
        full = [kind for kind in self._common if self.intended(kind) == kind and self.computes(kind)]
        return {
            name: kind
            for kind in reversed(full)
            for name, cables in hosts.cables.items()
            if cables.keys() < kind and _build(name, cables) <= self._builds[kind]
        }

    def intended(self, rails: Kind) -> Kind:
        """The kind that a host with these rails falls short of, or exceeds; else its own."""
        if rails not in self._intended:
            self._intended[rails] = next(
                (kind for kind in self._common if self._is_meant(rails, kind)), rails
            )
        return self._intended[rails]

    def _is_meant(self, rails: Kind, kind: Kind) -> bool:
        commoner = self.count[kind] >= self.count[rails]
        if not rails < kind:
            extra = kind < rails and 2 * len(kind) > len(rails) and _is_whole(kind)
            return extra and commoner and self.guessed
        built_alike = self._builds[rails] <= self._builds[kind]
        enough = built_alike and _is_whole(kind) and self.count[kind] >= ON_PURPOSE
        return not _is_whole(rails) and 2 * len(rails) > len(kind) and (commoner or enough)

    def is_rack(self, alike: _Alike) -> bool:
        """Whether these are like a rack of the fuller kind of which only some leaves are left."""
        if not alike.fuller or len(alike.hosts) < ON_PURPOSE:
            return False
        theirs = self._leaves[alike.fuller]
        usual = len(theirs.most_common(1)[0][0])
        return usual >= 2 * len(alike.leaves) and not any(alike.leaves <= leaves for leaves in theirs)

    def meant_for(self, alike: _Alike, racks: int) -> Kind:
        """A whole number of rails may be a smaller machine's, unless just one of the racks has just half."""
        if alike.fuller and self.is_rack(alike):
            halved = 2 * len(alike.rails) == len(alike.fuller) and racks == 1
            if not _is_whole(alike.rails) or (halved and len(alike.hosts) <= self.count[alike.fuller]):
                return alike.fuller
        return self.intended(alike.rails)

    def computes(self, kind: Kind) -> bool:
        if not self.guessed or kind == self.main or len(kind) == len(self.main) == 1:
            return True
        return len(kind) >= _FEWEST_RAILS and self.count[kind] > 1


def _form(hosts: Hosts, kinds: _Kinds) -> list[_Forming]:
    same: dict[tuple[Kind, frozenset[str], Kind | None], list[str]] = defaultdict(list)
    for name in sorted(hosts.cables):
        cables, fuller = hosts.cables[name], kinds.fuller.get(name)
        leaves = frozenset(link.end.switch for link in cables.values())
        same[frozenset(cables), leaves, fuller if fuller and 2 * len(cables) <= len(fuller) else None].append(
            name
        )
    alikes = [_Alike(*key, names) for key, names in same.items()]
    racks = Counter(alike.rails for alike in alikes if kinds.is_rack(alike))

    def precedence(alike: _Alike) -> tuple[int, ...]:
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


def _fits(alike: _Alike, group: _Forming, kinds: _Kinds) -> bool:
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
        return within and (outnumbered or not _is_whole(rails))
    enough = len(rails) >= len(group.kind) or not _is_whole(rails)
    return kinds.guessed and enough and len(alike.hosts) < ON_PURPOSE and (within or outnumbered)


def _likeness(alike: _Alike, first: _Alike, hosts: Hosts) -> tuple[int, int]:
    ours, theirs = hosts.cables[alike.hosts[0]], hosts.cables[first.hosts[0]]
    agreeing = sum(
        rail in theirs and theirs[rail].end.switch == link.end.switch for rail, link in ours.items()
    )
    return len(alike.leaves & first.leaves), agreeing


def _vote(group: _Forming, hosts: Hosts, kinds: _Kinds) -> dict[str, str]:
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
