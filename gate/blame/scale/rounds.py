"""Runs rounds, and knows from their figures what a group of each size should reach."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import median

from gate.blame.scale.records import AllReduce, Measure, Measured, Nodes

# Shares of what good groups of the same size reach. The first is over four deviations of a noise of 3 %.
SLOW, STILL_SLOW, CLEARLY_GOOD = 0.87, 0.9, 0.95
# Figures this near the best count towards the level of good groups.
_NEAR_BEST = 0.85


def level_of(figures: Iterable[float]) -> float:
    """What the good ones reach, even if they are few. Among many, the very best may be strays."""
    ranked = sorted(figures, reverse=True) or [0.0]
    best = ranked[min(len(ranked) // 16, 2)]
    return median(figure for figure in ranked if figure >= _NEAR_BEST * best)


def under(measured: Measured, least: float) -> bool:
    return not measured.busbw or measured.busbw < least


class Rounds:
    def __init__(self, measure: Measure) -> None:
        self._measure = measure
        self.count = 0
        self.by_size: defaultdict[int, list[Measured]] = defaultdict(list)  # the runs on all rails
        self.controls: Counter[bool] = Counter()  # runs of cleared nodes alone, by whether they were slow

    def run(self, runs: Sequence[AllReduce]) -> list[Measured]:
        measured = list(self._measure(runs))
        self.count += 1
        return measured

    def alone(self, run: AllReduce) -> Measured:
        return self.run([run])[0]

    def groups(self, groups: Iterable[Nodes]) -> list[Measured]:
        """Runs disjoint groups on all rails. Their figures count towards the level of their size."""
        measured = self.run([AllReduce(group) for group in groups])
        for each in measured:
            self.by_size[len(each.run.nodes)].append(each)
        return measured

    def level(self, size: int) -> float:
        return level_of(each.busbw for each in self.by_size[size])

    def slow(self, measured: Sequence[Measured], share: float = STILL_SLOW) -> list[Measured]:
        """Those of these runs, all of one size, that fall short of their peers."""
        least = share * self.level(len(measured[0].run.nodes)) if measured else 0
        return [each for each in measured if under(each, least)]
