"""Which set of rails each host is meant to have. A host's kind is the set of its rails' names."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

from gate.fabric.hosts import Cables, Hosts, name_pattern

Kind = frozenset[str]

ON_PURPOSE = 3  # so many hosts that differ in the same way were built that way
_KINDS_COMPARED = 32
_FEWEST_RAILS = 3  # of a compute node that is not of the main kind; storage hosts have one or two


class Alike(NamedTuple):
    """Hosts with the same rails on the same set of leaves."""

    rails: Kind
    leaves: frozenset[str]
    fuller: Kind | None  # the kind that they are built like, and have at most half of
    hosts: list[str]


def is_whole(rails: Kind) -> bool:
    """Machines are built with 1, 2, 4, 8 or 16 rails."""
    return len(rails) & (len(rails) - 1) == 0


def _build(name: str, cables: Cables) -> set[tuple[str, str | None]]:
    return {(name_pattern(name), link.adapter.model) for link in cables.values()}


class Kinds:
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
            extra = kind < rails and 2 * len(kind) > len(rails) and is_whole(kind)
            return extra and commoner and self.guessed
        built_alike = self._builds[rails] <= self._builds[kind]
        enough = built_alike and is_whole(kind) and self.count[kind] >= ON_PURPOSE
        return not is_whole(rails) and 2 * len(rails) > len(kind) and (commoner or enough)

    def is_rack(self, alike: Alike) -> bool:
        """Whether these are like a rack of the fuller kind of which only some leaves are left."""
        if not alike.fuller or len(alike.hosts) < ON_PURPOSE:
            return False
        theirs = self._leaves[alike.fuller]
        usual = len(theirs.most_common(1)[0][0])
        return usual >= 2 * len(alike.leaves) and not any(alike.leaves <= leaves for leaves in theirs)

    def meant_for(self, alike: Alike, racks: int) -> Kind:
        """A whole number of rails may be a smaller machine's, unless just one of the racks has just half."""
        if alike.fuller and self.is_rack(alike):
            halved = 2 * len(alike.rails) == len(alike.fuller) and racks == 1
            if not is_whole(alike.rails) or (halved and len(alike.hosts) <= self.count[alike.fuller]):
                return alike.fuller
        return self.intended(alike.rails)

    def computes(self, kind: Kind) -> bool:
        if not self.guessed or kind == self.main or len(kind) == len(self.main) == 1:
            return True
        return len(kind) >= _FEWEST_RAILS and self.count[kind] > 1
