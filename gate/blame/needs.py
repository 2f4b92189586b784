"""Which further tests would settle what a rail's evidence leaves open."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice
from random import Random
from typing import NamedTuple

from gate.blame.evidence import BLAME_RISK, LEAF_RUN, MIN_PARTNERS, REST, Evidence
from gate.blame.excuses import blamed
from gate.blame.odds import Tally

ACCUSED_AFTER = 4  # slow results; under MIN_PARTNERS, so that the accused meet before any is blamed
MAX_PARTNERS = 30
CONFIRMED_RISK = BLAME_RISK / 5
SLOW_RAIL_PARTNERS = 3
SURVEY_PARTNERS = 10
ENOUGH_BACKGROUND = 100  # pairs
CONFIRMED_GROUP = 20  # pairs with other nodes
SMALL_SWEEP = 128  # nodes; up to here, two of one leaf often meet by chance
CHOICES = 12


class Need(NamedTuple):
    """A test with one of `among`, in order of preference; failing that, if `anyone`, with a healthy node."""

    among: Sequence[str] = ()
    anyone: bool = True
    urgent: bool = False  # it has first choice


class _Line:
    """Nodes in some order, to look up who stands near whom."""

    def __init__(self, nodes: Iterable[str]) -> None:
        self._nodes = list(nodes)
        self._place = {node: place for place, node in enumerate(self._nodes)}

    def near(self, node: str) -> list[str]:
        place = self._place[node]
        places = (place + sign * step for step in range(1, CHOICES + 1) for sign in (1, -1))
        return [self._nodes[other] for other in places if 0 <= other < len(self._nodes)]


class Needs:
    """`nodes` are those at hand, in name order. `thorough` adds the tests that only confirm a verdict."""

    def __init__(self, seen: Evidence, nodes: Sequence[str], thorough: bool, random: Random) -> None:
        self.seen, self.thorough, self.random = seen, thorough, random
        self._nodes, self._at_hand = nodes, set(nodes)
        self.members: list[list[str]] = [[] for _ in seen.groups]
        self.accused: dict[str, int] = {}  # with each one's place in `nodes`
        for place, node in enumerate(nodes):
            if seen.side.get(node, REST) != REST and node not in seen.doubted:
                self.members[seen.side[node]].append(node)
            elif node in seen.doubted and seen.counts[node].slow >= ACCUSED_AFTER:
                self.accused[node] = place
        self._by_name = _Line(self.accused)
        self._by_level = _Line(sorted(self.accused, key=seen.level))
        # Only those whose own tests are over: all the accused would keep them from the pass that frees them.
        settled = (node for node in self.accused if node in seen.shut_in and not self._unsure_sides(node))
        self._shut_in = list(islice(settled, MAX_PARTNERS))
        self._witnesses = {partner for node in self.accused for partner in seen.passed_with(node)}
        self._someone_passed = any(count.fast for count in seen.counts.values())
        self._has_slow_leaf = sum(map(len, self.members)) >= LEAF_RUN
        self._largest_group = max(map(len, self.members), default=0)
        self._is_small = len(seen.results) <= SMALL_SWEEP

    def wants_background(self) -> bool:
        """In a small sweep the verdict can hang on there being too few other pairs to compare with."""
        seen = self.seen
        if (
            len(seen.results) <= MIN_PARTNERS
            or seen.slow_everywhere
            or seen.pooled.total >= ENOUGH_BACKGROUND
        ):
            return False
        return self.thorough and not blamed(seen).issuperset(self.accused)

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
            if self._is_small and self._someone_passed:
                return Need() if count.total < SURVEY_PARTNERS else None
            return Need() if not count.fast and count.total < SLOW_RAIL_PARTNERS else None
        if node in self.accused:
            return self._of_accused(node)
        if not seen.proves(node):
            return Need()
        if seen.side[node] != REST:
            return self._of_member(node)
        return self._of_proven(node)

    def _of_proven(self, node: str) -> Need | None:
        seen, count = self.seen, self.seen.counts[node]
        if count.slow >= ACCUSED_AFTER and count.mostly_slow:
            # Only its passes with a group keep it out of doubt, so it probably belongs there.
            among = self._unmet(node, sorted({seen.side[other] for other in seen.passed_with(node)} - {REST}))
            return Need(among, anyone=False) if among else None
        if node in self._witnesses and count.fast < 2 * count.slow + 3 and (self.thorough or self._is_small):
            return Need()  # it may be behind the same switch as the accused that it passed with
        # Where a switch is slow, a single pass may have stayed behind it.
        wary = self._has_slow_leaf or (self._is_small and self.accused)
        return Need() if wary and count.fast < 2 else None

    def _of_accused(self, node: str) -> Need | None:
        seen = self.seen
        if node in seen.maybe_a_leaf and (mates := self._unmet_mates(node)):
            return Need(mates, anyone=False, urgent=True)
        if seen.counts[node].fast and not (self.thorough or self._is_small or seen.groups):
            return None
        unsure = self._unsure_sides(node)
        partners = sum(count.total for count in seen.by_side(node).values())
        anyone = REST in unsure or partners < MIN_PARTNERS
        # Groups wait their turn if they may yet dissolve, or if the node may yet be cleared without them.
        groups_first = self._has_slow_leaf and not seen.by_side(node).get(REST, Tally()).fast
        groups = sorted(unsure - {REST}) if groups_first or not anyone else []
        among = self._unmet(node, groups) or self._unmet_shut_in(node) or self._fellow_accused(node)
        if self.thorough and (anyone or self._is_small):
            among = among or self._neighbours(node)
        return Need(among, anyone, urgent=not self._meetings(node)) if among or anyone else None

    def _unsure_sides(self, node: str) -> set[int]:
        limit = CONFIRMED_RISK if self.thorough else BLAME_RISK
        return {side for side, risk in self.seen.risks(node).items() if risk >= limit}

    def _unmet_shut_in(self, node: str) -> list[str]:
        seen = self.seen
        if not seen.may_be_shut_in(node):
            return []
        return [other for other in self._shut_in if other != node and other not in seen.results[node]]

    def _unmet_mates(self, node: str) -> list[str]:
        """The nodes at hand on its leaf, the sound ones first."""
        mates = self._at_hand.intersection(self.seen.leaf_mates(node)) - self.seen.results[node].keys()
        return sorted(mates, key=lambda mate: (mate in self.seen.doubted, mate))

    def _neighbours(self, node: str) -> list[str]:
        """The nodes near it by name, which are the likeliest to share a leaf that is not known."""
        if node in self.seen.leaf_of:
            return []
        place = self.accused[node]
        return [
            other
            for other in self._nodes[max(place - 2, 0) : place + 3]
            if other not in self.seen.results[node] and self.is_fair_partner(other)
        ]

    def _fellow_accused(self, node: str) -> list[str]:
        """The likeliest to share a leaf first: those in a run of names, else those that read alike."""
        meetings = self._meetings(node)
        in_a_run = node in self.seen.maybe_a_leaf and node not in self.seen.leaf_of
        quota = LEAF_RUN if self._is_small else 2
        if meetings >= (quota if self.thorough else 1) and not in_a_run:
            return []
        near = (self._by_name if in_a_run else self._by_level).near(node)
        unmet = [other for other in near if other not in self.seen.results[node]]
        if in_a_run:
            return unmet
        # A meeting costs the other a round, so those who have had theirs are spared if possible.
        unmet.sort(key=lambda other: self._meetings(other) >= quota)
        return [other for other in unmet if self._meetings(other) < (quota if meetings else quota + 1)]

    def _meetings(self, node: str) -> int:
        """Late in the sweep, a meeting still counts if the other has been cleared since."""
        return sum(
            not self.is_fair_partner(other)
            or (not self.thorough and self.seen.counts[other].slow >= MIN_PARTNERS)
            for other in self.seen.results[node]
        )

    def _of_member(self, node: str) -> Need | None:
        """Groups found apart may be one leaf, and a small one may be a run of bad luck."""
        seen = self.seen
        own = seen.side[node]
        among = []
        if sum(seen.side[partner] not in (REST, own) for partner in seen.results[node]) < 3:
            sides = self.random.sample(range(len(self.members)), min(len(self.members), CHOICES))
            among = self._unmet(node, [side for side in sides if side != own])
        anyone = seen.groups[own].across.total < CONFIRMED_GROUP
        # Else the accused would keep a fragment of a leaf too busy to join the rest of it.
        urgent = len(self.members[own]) < self._largest_group
        return Need(among, anyone, urgent) if among or anyone else None

    def _unmet(self, node: str, sides: list[int]) -> list[str]:
        some = [
            member
            for side in sides[:CHOICES]
            for member in self.random.sample(self.members[side], min(len(self.members[side]), MAX_PARTNERS))
            if member not in self.seen.results[node]
        ]
        self.random.shuffle(some)
        return some
