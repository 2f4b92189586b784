"""Which further tests would settle what a rail's evidence leaves open."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from gate.sweep.blame.evidence import BLAME_RISK, LEAF_RUN, MIN_PARTNERS, REST, Evidence

ACCUSED_AFTER = 4  # slow results; under MIN_PARTNERS, so that the accused meet before any is blamed
MAX_PARTNERS = 30
CONFIRMED_RISK = BLAME_RISK / 5
SLOW_RAIL_PARTNERS = 3
ENOUGH_BACKGROUND = 100  # pairs
CONFIRMED_GROUP = 20  # pairs with other nodes
CHOICES = 12


class Need(NamedTuple):
    """A test with one of `among`, in order of preference; failing that, if `anyone`, with a healthy node."""

    among: Sequence[str] = ()
    anyone: bool = True


class Needs:
    """`nodes` are those at hand, in name order. `thorough` adds the tests that only confirm a verdict."""

    def __init__(self, seen: Evidence, nodes: Sequence[str], thorough: bool, random: Random) -> None:
        self.seen, self.thorough, self.random = seen, thorough, random
        self.members: list[list[str]] = [[] for _ in seen.groups]
        self.accused: dict[str, int] = {}
        for node in nodes:
            if seen.side.get(node, REST) != REST and node not in seen.doubted:
                self.members[seen.side[node]].append(node)
            elif node in seen.doubted and seen.counts[node].slow >= ACCUSED_AFTER:
                self.accused[node] = len(self.accused)
        self._in_order = list(self.accused)
        self._has_slow_leaf = sum(map(len, self.members)) >= LEAF_RUN

    def wants_background(self) -> bool:
        """In a small sweep the verdict can hang on there being too few other pairs to compare with."""
        seen = self.seen
        if (
            len(seen.results) <= MIN_PARTNERS
            or seen.slow_everywhere
            or seen.pooled.total >= ENOUGH_BACKGROUND
        ):
            return False
        return self.thorough and not seen.blamed.issuperset(self.accused)

    def is_fair_partner(self, node: str) -> bool:
        """Whether a slow result with this node would count against the other end."""
        return node not in self.accused and self.seen.side.get(node, REST) == REST

    def of(self, node: str) -> Need | None:
        seen = self.seen
        count = seen.counts.get(node)
        if count is None:
            return Need()
        if count.total >= MAX_PARTNERS:
            return None
        if seen.slow_everywhere:
            return Need() if not count.fast and count.total < SLOW_RAIL_PARTNERS else None
        if node in self.accused:
            return self._of_accused(node)
        if not seen.proves(node):
            return Need()
        if seen.side[node] != REST:
            return self._of_member(node)
        # Where a switch is slow, a single pass may have stayed behind it.
        return Need() if self._has_slow_leaf and count.fast < 2 else None

    def _of_accused(self, node: str) -> Need | None:
        seen = self.seen
        if seen.counts[node].fast and not self.thorough and not seen.groups:
            return None
        limit = CONFIRMED_RISK if self.thorough else BLAME_RISK
        unsure = {side for side, risk in seen.risks(node).items() if risk >= limit}
        partners = sum(count.total for count in seen.by_side(node).values())
        anyone = REST in unsure or partners < MIN_PARTNERS
        # A lone small group may yet dissolve, so it waits its turn.
        groups = sorted(unsure - {REST}) if self._has_slow_leaf or not anyone else []
        among = self._unmet(node, groups) or self._fellow_accused(node)
        return Need(among, anyone) if among or anyone else None

    def _fellow_accused(self, node: str) -> list[str]:
        """The nearest by name first: they are the likeliest to share a leaf."""
        meetings = self._meetings(node)
        in_a_run = node in self.seen.maybe_a_leaf
        if meetings >= (2 if self.thorough else 1) and not in_a_run:
            return []
        place = self.accused[node]
        near = self._in_order[max(place - CHOICES, 0) : place + CHOICES]
        near.sort(key=lambda other: abs(self.accused[other] - place - 0.1))
        unmet = [other for other in near if other != node and other not in self.seen.results[node]]
        if in_a_run:
            return unmet
        # A meeting costs the other a round, so those who have had theirs are spared if possible.
        return [other for other in unmet if self._meetings(other) < 2] or ([] if meetings else unmet)

    def _meetings(self, node: str) -> int:
        return sum(not self.is_fair_partner(partner) for partner in self.seen.results[node])

    def _of_member(self, node: str) -> Need | None:
        """Groups found apart may be one leaf, and a small one may be a run of bad luck."""
        seen = self.seen
        own = seen.side[node]
        among = []
        if sum(seen.side[partner] not in (REST, own) for partner in seen.results[node]) < 3:
            sides = self.random.sample(range(len(self.members)), min(len(self.members), CHOICES))
            among = self._unmet(node, [side for side in sides if side != own])
        anyone = seen.groups[own].across.total < CONFIRMED_GROUP
        return Need(among, anyone) if among or anyone else None

    def _unmet(self, node: str, sides: list[int]) -> list[str]:
        some = [
            member
            for side in sides[:CHOICES]
            for member in self.random.sample(self.members[side], min(len(self.members[side]), MAX_PARTNERS))
            if member not in self.seen.results[node]
        ]
        self.random.shuffle(some)
        return some
