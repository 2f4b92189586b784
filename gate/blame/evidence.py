"""What one rail's results say about each node on it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Set
from functools import cached_property
from itertools import groupby
from statistics import median

from gate.blame.groups import find_groups, slow_leaves
from gate.blame.marks import APART, Figures, Rail, results_at
from gate.blame.odds import Tally, alike, chance, combined, tally
from gate.blame.records import Leaves
from gate.model.text import name_order

BLAME_RISK = 1e-3  # the chance that an assessment blames any healthy node
SUSPECT_RISK = 0.05
MIN_PARTNERS = 6
LEAF_RUN = 4  # this many slow nodes with consecutive names may well share a switch
BAD_LUCK = Tally(200, 1000)  # routing alone makes up to a fifth of pairs slow
REST = -1  # the side of the nodes that are in no group


class Evidence:
    """A side is a group, or the rest. A healthy node is fast on its own side, a bad one on none.

    Outliers are the nodes that are plainly slower than the others. A result with one of them says
    nothing about the partner, and nothing about the background rate.
    """

    def __init__(self, figures: Figures, mark: float, leaf_of: Mapping[str, str] | None = None) -> None:
        self.figures, self.leaf_of = figures, leaf_of or {}
        self.results = results_at(figures, mark)
        self.counts = {node: Tally(sum(row.values()), len(row)) for node, row in self.results.items()}
        self.groups = slow_leaves(self.results, self.leaf_of) or find_groups(self.results, self.counts)
        self.side = dict.fromkeys(self.results, REST)
        for index, group in enumerate(self.groups):
            self.side.update(dict.fromkeys(group.nodes, index))
        self.outliers: set[str] = set()
        self._levels: dict[str, float] = {}
        self.background = Tally()
        self._find_outliers()
        self.sizes = Counter(side for node, side in self.side.items() if node not in self.outliers)
        if self.groups and self.sizes[REST] < MIN_PARTNERS:
            del self.sizes[REST]  # a few strays are not a part of the fabric
        # weigh() widens these two to all rails.
        self.pooled = self.background
        self.all_sides = len(self.sizes)

    def by_side(self, node: str) -> dict[int, Tally]:
        results: dict[int, list[bool]] = defaultdict(list)
        for partner, slow in self.results[node].items():
            if partner not in self.outliers:
                results[self.side[partner]].append(slow)
        return {side: tally(slow) for side, slow in results.items()}

    def against(self, node: str, others: Set[str]) -> Tally:
        return tally(slow for partner, slow in self.results[node].items() if partner in others)

    def passed_with(self, node: str) -> list[str]:
        return [partner for partner, slow in self.results[node].items() if not slow]

    def figure(self, a: str, b: str) -> float:
        return self.figures[min(a, b), max(a, b)]

    def level(self, node: str) -> float:
        """What holds it back: the upper quartile of its slow figures, since bad luck only lowers them."""
        if node not in self._levels:
            partners = (other for other, slow in self.results[node].items() if slow)
            figures = sorted(self.figure(node, other) for other in partners if other not in self.outliers)
            self._levels[node] = figures[3 * len(figures) // 4] if figures else 0.0
        return self._levels[node]

    def other_pairs(self, node: str) -> Tally:
        if node in self.outliers:
            return self.pooled
        return self.pooled.without(self.by_side(node).get(self.side[node], Tally()))

    def risks(self, node: str) -> dict[int, float]:
        """For each side, the chance that some healthy node of it looks as slow as this one does."""
        counts, others = self.by_side(node), self.other_pairs(node)
        return {
            side: chance(counts.get(side, Tally()), others) * (size + 1) * self.all_sides
            for side, size in self.sizes.items()
            if side == REST or not self._is_unlike(node, self.groups[side].nodes)
        }

    @cached_property
    def doubted(self) -> set[str]:
        """The nodes that are blamed or suspect."""
        return {node for node, count in self.counts.items() if count.slow and self._in_doubt(node)}

    @cached_property
    def shut_in(self) -> frozenset[str]:
        """Doubted nodes that pass with each other alone: a group that is too small to show."""
        return frozenset(
            node
            for node in self.doubted
            if self.counts[node].fast
            and self.side[node] == REST
            and self.doubted.issuperset(self.passed_with(node))
            and combined(self.by_side(node).values()).slow >= MIN_PARTNERS - 1
        )

    def may_be_shut_in(self, node: str) -> bool:
        if not self.shut_in or self._is_unlike(node, self.shut_in):
            return False
        risk = chance(self.against(node, self.shut_in), self.other_pairs(node))
        return risk * (len(self.shut_in) + 1) >= BLAME_RISK

    @cached_property
    def passing(self) -> float:
        """The usual figure of a pair that passes; 0 if none does."""
        return median([v for (a, b), v in self.figures.items() if not self.results[a][b]] or [0.0])

    @cached_property
    def crossing(self) -> float:
        """The usual figure between two sides."""
        return median([v for (a, b), v in self.figures.items() if self.side[a] != self.side[b]] or [0.0])

    @cached_property
    def _on_leaf(self) -> Mapping[str, list[str]]:
        nodes = defaultdict(list)
        for node, leaf in self.leaf_of.items():
            nodes[leaf].append(node)
        return nodes

    def leaf_mates(self, node: str) -> list[str]:
        """The other nodes on its leaf, tested or not. None where the leaf is not known."""
        return [other for other in self._on_leaf.get(self.leaf_of.get(node, ""), ()) if other != node]

    def _leaf_is_ruled_out(self, node: str) -> bool:
        """Whether the node is slow within its leaf too, or another node gets out of that leaf at full speed."""
        mates = self.leaf_mates(node)
        within, leaf = self.against(node, set(mates)), self.leaf_of[node]
        passes = (other for mate in mates if self.proves(mate) for other in self.passed_with(mate))
        gets_out = any(self.leaf_of.get(other, leaf) != leaf for other in passes)
        return within.slow >= 2 * within.fast and (gets_out or within.slow >= min(len(mates), LEAF_RUN))

    @cached_property
    def maybe_a_leaf(self) -> set[str]:
        """The doubted nodes whose switch may be the cause.

        Without a known leaf, those in a run of doubted neighbours by name who have met too few of that run.
        """
        unsure = {node for node in self.doubted if node in self.leaf_of and not self._leaf_is_ruled_out(node)}
        if len(self.doubted - self.leaf_of.keys()) < LEAF_RUN:
            return unsure
        unplaced = sorted(self.results.keys() - self.leaf_of.keys(), key=name_order)
        for is_doubted, nodes in groupby(unplaced, self.doubted.__contains__):
            run = set(nodes)
            if is_doubted and len(run) >= LEAF_RUN:
                enough = min(len(run) - 1, LEAF_RUN)
                unsure |= {node for node in run if len(run.intersection(self.results[node])) < enough}
        return unsure

    @cached_property
    def slow_everywhere(self) -> bool:
        if 2 * len(self.outliers) > len(self.results):
            return True
        if self.groups or self.background.total < MIN_PARTNERS or not self.background.mostly_slow:
            return False
        passers = {node for node, count in self.counts.items() if count.fast}
        among = combined(self.against(node, passers) for node in passers)
        if 2 * len(passers) >= len(self.results) and among.fast >= 2 * among.slow:
            return False  # half of the nodes are sound, so the others can be judged
        slow = sum(count.slow > count.fast for count in self.counts.values())
        return 4 * slow > 3 * len(self.results)

    @property
    def congested(self) -> bool:
        """Whether far more pairs are slow than routing explains, with no node or group to account for it."""
        return (
            self.background.slow > self.background.fast / 2 and chance(self.background, BAD_LUCK) < BLAME_RISK
        )

    def proves(self, node: str) -> bool:
        return node in self.counts and self.counts[node].fast > 0 and node not in self.doubted

    def _is_unlike(self, node: str, members: frozenset[str]) -> bool:
        """A small group has too few members to rule a node out by count, but all have the same uplink."""
        if len(members) > MIN_PARTNERS or REST not in self.sizes:
            return False
        if self.against(node, members).slow < len(members):
            return False
        own, theirs = self.level(node), median(self.level(member) for member in members)
        return max(own, theirs) > APART * min(own, theirs)

    def _find_outliers(self) -> None:
        """Start with all who might be and let go of those who are not: else bad nodes hide each other."""
        self.outliers = {
            node
            for node, count in self.counts.items()
            if count.slow >= 3 and all(side.mostly_slow for side in self.by_side(node).values())
        }
        while True:
            self.background = tally(
                slow
                for a, row in self.results.items()
                if a not in self.outliers
                for b, slow in row.items()
                if a < b and b not in self.outliers and self.side[a] == self.side[b]
            )
            kept = {node for node in self.outliers if self._stands_out(node)}
            if kept == self.outliers:
                return
            self.outliers = kept

    def _stands_out(self, node: str) -> bool:
        return (
            chance(combined(self.by_side(node).values()), self.background) * len(self.results) < SUSPECT_RISK
        )

    def _in_doubt(self, node: str) -> bool:
        if self.counts[node].slow <= 2 and self.counts[node].fast:
            return False
        counts = self.by_side(node)
        if counts.keys().isdisjoint({REST, self.side[node]}) and self.counts[node].slow < 3:
            return False  # it has met only bad nodes and the far side of a slow switch
        if counts and all(count.mostly_slow for count in counts.values()):
            return True
        return bool(counts) and max(self.risks(node).values(), default=1) < SUSPECT_RISK


def weigh(
    rails: Mapping[Rail, Figures], marks: Mapping[Rail, float], leaves: Leaves | None = None
) -> dict[Rail, Evidence]:
    """Each rail's evidence. Rails with a like background rate share it, for a steadier estimate."""
    evidence = {
        rail: Evidence(figures, marks[rail], (leaves or {}).get(rail)) for rail, figures in rails.items()
    }
    backgrounds = [rail.background for rail in evidence.values()]
    all_sides = sum(len(rail.sizes) for rail in evidence.values())
    for rail in evidence.values():
        rail.pooled = combined(other for other in backgrounds if alike(rail.background, other))
        rail.all_sides = all_sides
    return evidence
