"""Mixes the nodes of slow groups with good ones, until it is clear which nodes the loss stays with."""

from __future__ import annotations

import math
import random
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from statistics import median

from gate.blame.scale.records import Measured, Nodes
from gate.blame.scale.rounds import CLEARLY_GOOD, STILL_SLOW, Rounds, under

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
        # Those that have had a clearly good run, and those that have had only others.
        self._sound, self._low = set[str](), set[str]()
        self._met: defaultdict[str, set[str]] = defaultdict(set)
        self._controls: Counter[bool] = Counter()  # as Rounds has them, of this search alone
        self._most_in_a_group = self._size // 2

    @property
    def low(self) -> Collection[str]:
        """The nodes that no clearly good run with strangers speaks for."""
        return () if self.crossing else self._low

    def _runs_needed(self) -> int:
        """The more often good groups read slow, the more it takes. The run that raised the doubt is one."""
        counts = self._controls, self._rounds.controls
        chance = max((controls[True] + 0.2) / (sum(controls.values()) + 2) for controls in counts)
        return max(_LEAST_SLOW_RUNS, math.ceil(math.log(_RISK / len(self._places), chance)))

    def _open(self) -> list[str]:
        needed = min(self._runs_needed(), _MOST_SLOW_RUNS)
        return [node for node, runs in self._suspects.items() if len(runs) + 1 < needed]

    def _fill(self, group: list[str], partners: list[str]) -> Nodes:
        """Takes the partners out of the list: new ones, from one other leaf or else from next door."""
        places, met, home = self._places, self._met[group[0]], self._position[group[0]]

        def neighbour(node: str) -> tuple[int, ...]:
            return places[node] != places[group[0]], node in met, abs(self._position[node] - home)

        def stranger(node: str) -> tuple[int, ...]:
            return (
                node in met,
                places[node] == places[group[0]],
                node in self._low,
                places[node] != places[group[-1]],
            )

        while len(group) < self._size:
            group.append(
                min(partners, key=neighbour) if self.crossing else min(partners[:_CHOICES], key=stranger)
            )
            partners.remove(group[-1])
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
            group = self._fill([partners.pop()], partners)
            # Within one leaf, a good run would clear nodes whose uplinks are slow.
            if not groups or len({self._places[node] for node in group}) > 1:
                groups.append(group)
        return groups

    def _note(self, measured: Sequence[Measured], slow: Collection[Measured]) -> None:
        doubted, clearly_good = [], CLEARLY_GOOD * self._rounds.level(self._size)
        for each in measured:
            nodes = each.run.nodes
            suspects = [node for node in nodes if node in self._suspects]
            if under(each, clearly_good):
                self._low.update(set(nodes) - self._sound)
            else:
                self._sound.update(nodes)
                self._low.difference_update(nodes)
            if self._cleared.issuperset(nodes):
                self._controls[each in slow] += 1
                self._rounds.controls[each in slow] += 1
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
        return self._size <= SMALL and sum(each in slow for each in judged) > 0.8 * len(judged)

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
