"""Plan the sweep's next round of pair tests from the results so far. See docs/blame.md."""

from __future__ import annotations

import zlib
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from random import Random
from typing import NamedTuple

from gate.blame.evidence import weigh
from gate.blame.marks import Marks, Rail, pair_figures
from gate.blame.needs import Need, Needs
from gate.blame.records import Leaves, Measurement
from gate.model.text import name_order

THOROUGH_ROUNDS = 12  # later rounds run only the tests that a verdict cannot do without
WITHIN_NIGHTS = 4
LOOKAHEAD = 64  # candidates tried for one node, which keeps a round linear in the number of nodes


class Pairing(NamedTuple):
    """Test `a` with `b` on each of `rails`, one rail at a time."""

    a: str
    b: str
    rails: tuple[Rail, ...]


def next_round(
    nodes: Iterable[str],
    rails: Sequence[Rail],
    measurements: Iterable[Measurement],
    expected: Mapping[Rail, float] | None,
    seed: int,
    leaves: Leaves | None = None,
) -> list[Pairing]:
    """The pairs to test next, side by side (no node is in two); none when the sweep is done.

        measurements = []
        while pairings := next_round(nodes, rails, measurements, expected, night):
            measurements += run(pairings)
        verdicts = assess(measurements, expected)

    It keeps no state, and the same arguments give the same plan.

    `nodes` are of one profile and at hand for this round, as subjects or as partners; they may differ
    from round to round. Each is tested on every rail until it has passed or the evidence is enough.
    `measurements` are all of this sweep's so far, and `expected` is as for `assess`. `seed` is the
    night's number: with consecutive ones, the same nodes meet new partners in the first round.
    With `leaves`, most first tests cross the uplinks, and some stay within a leaf.

    No pair is planned twice on a rail, so the loop ends, provided that each pairing leaves a measurement
    for each of its rails. Where a test cannot be run at all, leave its node out of later rounds.
    """
    in_order = sorted(set(nodes), key=name_order)
    figures = pair_figures(measurements)
    if not rails or len(in_order) < 2:
        return []
    tested = {node for rail in figures.values() for pair in rail for node in pair}
    leaf_of = (leaves or {}).get(rails[0], {})
    placed = _by_leaves([node for node in in_order if node in leaf_of and node not in tested], leaf_of, seed)
    first = [Pairing(a, b, tuple(rails)) for a, b in placed]
    paired = {node for pair in placed for node in pair}
    in_order = [node for node in in_order if node not in paired]
    if len(in_order) < 2:
        return first
    if not figures:
        return first + [Pairing(a, b, tuple(rails)) for a, b in _round_robin(in_order, seed)]
    figures = {rail: figures.get(rail, {}) for rail in rails}
    pairs = {pair for rail in figures.values() for pair in rail}
    rounds_so_far = max(Counter(node for pair in pairs for node in pair).values(), default=0)
    random = Random(f"{seed} {len(pairs)}")
    evidence = weigh(figures, Marks(figures, expected or {}).mark, leaves)
    needs = {rail: Needs(evidence[rail], in_order, rounds_so_far < THOROUGH_ROUNDS, random) for rail in rails}
    return first + _Round(random.sample(in_order, len(in_order)), needs).plan()


def _by_leaves(nodes: list[str], leaf_of: Mapping[str, str], night: int) -> list[tuple[str, str]]:
    """Each node stays within its leaf on one night in a few, if another does. The others meet another leaf."""
    on_leaf: dict[str, list[str]] = {}
    for node in Random(night).sample(nodes, len(nodes)):
        on_leaf.setdefault(leaf_of[node], []).append(node)
    pairs, crossing = [], []
    for members in sorted(on_leaf.values(), key=len, reverse=True):
        staying = [node for node in members if (zlib.crc32(node.encode()) + night) % WITHIN_NIGHTS == 0]
        within = list(zip(staying[::2], staying[1::2]))
        pairs += within
        crossing += [node for node in members if not any(node in pair for pair in within)]
    # Leaf follows leaf, so half the list apart lies another, unless one leaf has most of the nodes.
    half = (len(crossing) + 1) // 2
    pairs += zip(crossing[:half], crossing[half:])
    return Random(night).sample(pairs, len(pairs))


def _round_robin(nodes: list[str], night: int) -> list[tuple[str, str]]:
    """A tournament's schedule: no pair recurs until all have met. Of an odd number, one sits out."""
    ring = Random(0).sample(nodes, len(nodes))  # else the same nights would stay within leaves
    hub = [ring.pop()] if len(ring) % 2 == 0 else []
    turn = night % len(ring)
    ring = ring[turn:] + ring[:turn]
    return [(node, ring[0]) for node in hub] + [(ring[i], ring[-i]) for i in range(1, (len(ring) + 1) // 2)]


class _Round:
    def __init__(self, nodes: list[str], rails: dict[Rail, Needs]) -> None:
        self.nodes, self.rails = nodes, rails
        self.needs = {
            node: {rail: need for rail, needs in rails.items() if (need := needs.of(node))} for node in nodes
        }
        self.free = set(nodes)
        self.pairings: list[Pairing] = []

    def plan(self) -> list[Pairing]:
        waiting = [node for node in self.nodes if self.needs[node]]
        waiting.sort(key=lambda node: (self._is_urgent(node), self._slow_results(node)), reverse=True)
        for node in waiting:
            self._pair_with_chosen(node)
        # One slow result is usually bad luck, and one pass between two such nodes clears both.
        # After two, only a proven partner makes the next result count.
        waiting = [node for node in waiting if node in self.free and self._open(node)]
        proven = deque(node for node in self.nodes if not self.needs[node])
        self._pair_from([node for node in waiting if self._slow_results(node) >= 2], proven)
        waiting.sort(key=lambda node: [rail in self.needs[node] for rail in self.rails])
        self._pair_from(waiting, deque(waiting))
        self._pair_from(waiting, proven)
        self._pair_from(waiting, deque(self.nodes), choosy=False)
        self._add_background()
        return self.pairings

    def _add_background(self) -> None:
        thin = [rail for rail, needs in self.rails.items() if needs.wants_background()]
        if thin:
            spare = [node for node in self.nodes if node in self.free and not self.needs[node]]
            for node in spare:
                self.needs[node] = {rail: Need() for rail in thin if self.rails[rail].is_fair_partner(node)}
            spare = [node for node in spare if self.needs[node]]
            self._pair_from(spare, deque(spare), choosy=False)

    def _open(self, node: str) -> list[Rail]:
        return [rail for rail, need in self.needs[node].items() if need.anyone]

    def _is_urgent(self, node: str) -> bool:
        return any(need.urgent for need in self.needs[node].values())

    def _slow_results(self, node: str) -> int:
        counts = (self.rails[rail].seen.counts.get(node) for rail in self.needs[node])
        return max((count.slow for count in counts if count), default=0)

    def _met(self, a: str, b: str, rail: Rail) -> bool:
        return b in self.rails[rail].seen.results.get(a, ())

    def _suits(self, node: str, partner: str) -> bool:
        return all(
            self.rails[rail].is_fair_partner(partner) and not self._met(node, partner, rail)
            for rail in self._open(node)
        )

    def _pair_with_chosen(self, node: str) -> None:
        if node not in self.free:
            return
        for rail, need in sorted(self.needs[node].items(), key=lambda item: not item[1].urgent):
            for partner in need.among:
                if partner in self.free:
                    self._pair(node, partner, rail)
                    return

    def _pair_from(self, nodes: list[str], pool: deque[str], choosy: bool = True) -> None:
        for node in nodes:
            if node not in self.free:
                continue
            passed_over: list[str] = []
            while pool and len(passed_over) < LOOKAHEAD and node in self.free:
                partner = pool.popleft()
                if partner not in self.free:
                    continue
                if partner != node and self._will_do(node, partner, choosy):
                    self._pair(node, partner)
                else:
                    passed_over.append(partner)
            pool.extend(passed_over)

    def _will_do(self, node: str, partner: str, choosy: bool) -> bool:
        if choosy:
            return self._suits(node, partner) and self._suits(partner, node)
        return not all(self._met(node, partner, rail) for rail in self._open(node))

    def _pair(self, a: str, b: str, *also: Rail) -> None:
        wanted = {*self._open(a), *self._open(b), *also}
        rails = tuple(rail for rail in self.rails if rail in wanted and not self._met(a, b, rail))
        self.pairings.append(Pairing(a, b, rails))
        self.free -= {a, b}
