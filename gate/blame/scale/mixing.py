"""Mixes the nodes of slow groups with good ones, until it is clear which nodes the loss stays with."""

from __future__ import annotations

import math
import random
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from statistics import median

from gate.blame.scale.records import Measured, Nodes
from gate.blame.scale.rounds import STILL_SLOW, Rounds

SMALL = 4  # The least size at which the network, and not NVLink, sets the pace.
_MOST_ROUNDS = 20
_LEAST_SLOW_RUNS, _MOST_SLOW_RUNS = 3, 9
# The chance that routing alone gives some healthy node as many slow runs as a culprit needs.
_RISK = 0.002
_CHOICES = 24  # how many partners are considered for each place


class Mixing:
    """One search among groups of one size. A suspect is cleared by one good run with strangers.

    places has all nodes in their order, each with its leaf or, for want of one, its part of that order.
    """

    def __init__(
        self, rounds: Rounds, places: Mapping[str, object], suspects: Collection[str], size: int
    ) -> None:
        self._rounds, self._places, self._size = rounds, places, size
        self._position = {node: position for position, node in enumerate(places)}
        self._random = random.Random(rounds.count)
        # A mixed group, if most were slow: then suspects are tried with their neighbours instead.
        self.crossing: Nodes | None = None
        # For each suspect, the slow runs in which it was the only one.
        self._suspects: dict[str, list[Measured]] = {node: [] for node in places if node in suspects}
        self._cleared: set[str] = set()
        self._met: defaultdict[str, set[str]] = defaultdict(set)
        self._controls: Counter[bool] = Counter()  # runs of cleared nodes alone, by whether they were slow
        self._most_in_a_group = self._size // 2

    def _runs_needed(self) -> int:
        """The more often good groups read slow, the more it takes. The run that raised the doubt is one."""
        chance = (self._controls[True] + 0.2) / (sum(self._controls.values()) + 2)
        return max(_LEAST_SLOW_RUNS, math.ceil(math.log(_RISK / len(self._places), chance)))

    def _open(self) -> list[str]:
        needed = min(self._runs_needed(), _MOST_SLOW_RUNS)
        return [node for node, runs in self._suspects.items() if len(runs) + 1 < needed]

    def _fill(self, group: list[str], partners: list[str]) -> Nodes:
        """Takes the partners out of the list: new ones, from other leaves or else from next door."""
        met, home = self._met[group[0]], self._position[group[0]]
        used = Counter(self._places[node] for node in group)

        def nearness(node: str) -> tuple[bool, bool, int]:
            return self._places[node] != self._places[group[0]], node in met, abs(self._position[node] - home)

        while len(group) < self._size:
            if self.crossing:
                partner = min(partners, key=nearness)
            else:
                partner = min(partners[:_CHOICES], key=lambda node: (node in met, used[self._places[node]]))
            partners.remove(partner)
            group.append(partner)
            used[self._places[partner]] += 1
        return tuple(group)

    def _next_groups(self, suspects: list[str]) -> list[Nodes]:
        """Suspects are spread as thinly as the partners allow. The other nodes run too, as controls."""
        size, partners = self._size, [node for node in self._places if node not in self._suspects]
        self._random.shuffle(partners)
        self._random.shuffle(suspects)
        if len(partners) < size - 1:
            partners, suspects = suspects + partners, []
        spread = math.ceil(len(suspects) / max(len(self._places) // size, 2))
        each = 1 if size <= SMALL else max(1, min(spread, self._most_in_a_group))
        groups = []
        while suspects and len(partners) >= size - len(suspects[:each]):
            groups.append(self._fill(suspects[:each], partners))
            del suspects[:each]
        if self.crossing:
            partners.sort(key=self._position.__getitem__)
            return groups + [tuple(partners[n : n + size]) for n in range(0, len(partners) - size + 1, size)]
        while len(partners) >= size:
            groups.append(self._fill([partners.pop()], partners))
        return groups

    def _note(self, measured: Sequence[Measured], slow: Collection[Measured]) -> None:
        doubted = []
        for each in measured:
            nodes = each.run.nodes
            suspects = [node for node in nodes if node in self._suspects]
            if self._cleared.issuperset(nodes):
                self._controls[each in slow] += 1
            if each not in slow:
                self._cleared.update(nodes)
                for node in suspects:
                    del self._suspects[node]
                continue
            doubted += [node for node in nodes if node not in self._cleared]
            if len(suspects) == 1:
                self._suspects[suspects[0]].append(each)
                self._met[suspects[0]].update(nodes)
        # A partner that was good only among its neighbours may be what is slow here.
        if len(self._cleared) >= self._size:
            for node in doubted:
                self._suspects.setdefault(node, [])

    def _mixing_is_slow(self, measured: Sequence[Measured], slow: Sequence[Measured]) -> bool:
        """As it is under a slow spine, or where the uplinks cannot carry all nodes at once."""
        controls = [each for each in measured if self._suspects.keys().isdisjoint(each.run.nodes)]
        judged = controls or (measured if len(self._suspects) == len(self._places) else [])
        return self._size <= SMALL and sum(each in slow for each in judged) > 2 / 3 * len(judged)

    def culprits(self) -> dict[str, Measured]:
        """The nodes that were slow with every partner, each with the last such run, in which it is first."""
        fruitless = 0
        for number in range(_MOST_ROUNDS):
            if not (suspects := self._open()) or (
                fruitless >= 3 and len(self._suspects) == len(self._places)
            ):
                break
            measured = self._rounds.groups(self._next_groups(suspects))
            slow = self._rounds.slow(measured)
            if not number and self._mixing_is_slow(measured, slow):
                self.crossing = slow[0].run.nodes
                continue
            before = set(self._suspects)
            self._note(measured, set(slow))
            if before <= self._suspects.keys():
                fruitless += 1
                self._most_in_a_group = min(self._most_in_a_group, len(before)) // 2
        needed, least = self._runs_needed(), STILL_SLOW * self._rounds.level(self._size)
        return {
            node: runs[-1]
            for node, runs in self._suspects.items()
            if len(runs) + 1 >= needed and median(each.busbw for each in runs) < least
        }
