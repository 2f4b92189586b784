"""From runs to one figure for each pair, and the mark below which that figure is slow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import median, median_high
from typing import Optional

from gate.blame.records import Measurement

Rail = Optional[str]
Figures = dict[tuple[str, str], float]
Results = dict[str, dict[str, bool]]  # node -> partner -> slow

PASS_SHARE = 0.9  # of the usual figure, where no mark is given
PEER_SHARE = 0.8  # of what the fleet or the sibling rails reach, whatever mark is given
APART = 1.15  # figures that differ by more than this factor are not one level with noise
ALIKE = 0.95  # a figure at this share of its peers' is as good as theirs, wherever the mark lies
FAST_PAIRS = 6  # so many pairs that agree show what the links carry, however many are slower
FLEET = 4  # fewer nodes than this say nothing about what is usual on a rail


def pair_figures(measurements: Iterable[Measurement]) -> dict[Rail, Figures]:
    """Repeats take the same path, so a pair counts once: the median of its slower direction."""
    runs: dict[tuple[Rail, str, str], list[float]] = defaultdict(list)
    for a, b, rail, value in measurements:
        if a != b:
            runs[rail, a, b].append(value or 0.0)
    rails: dict[Rail, Figures] = defaultdict(dict)
    for (rail, a, b), values in runs.items():
        figure = median_high(values)
        pair = (a, b) if a < b else (b, a)
        rails[rail][pair] = min(figure, rails[rail].get(pair, figure))
    return dict(rails)


def results_at(figures: Figures, mark: float) -> Results:
    results: Results = defaultdict(dict)
    for (a, b), figure in figures.items():
        results[a][b] = results[b][a] = figure < mark or figure <= 0
    return dict(results)


def _by_node(figures: Figures) -> Iterable[list[float]]:
    """Each node's figures, less the runs that failed."""
    own: dict[str, list[float]] = defaultdict(list)
    for (a, b), figure in figures.items():
        if figure > 0:
            own[a].append(figure)
            own[b].append(figure)
    return own.values()


def middle(figures: Figures) -> float:
    """The median node's median. That of the pairs would be dragged down by the retests of slow nodes."""
    return median_high([median_high(own) for own in _by_node(figures)] or [0.0])


def usual(figures: Figures) -> float:
    """What a good pair reaches. Most pairs may be slow, so it starts from each node's best."""
    best = [max(own) for own in _by_node(figures)]
    if not best:
        return 0.0
    level = median_high(best)
    for share in (0.85, PASS_SHARE, PASS_SHARE):  # the best are lucky: settle into the band of good figures
        level = median(figure for figure in figures.values() if figure >= share * level)
    return level


def fast_few(figures: Figures, level: float) -> list[float]:
    """The figures of a few pairs that stand clear above this level, as those within leaves under a slow spine."""
    above = sorted(figure for figure in figures.values() if figure > level)
    if len(above) < FAST_PAIRS:
        return []
    edge = above[-FAST_PAIRS] / APART
    # In the tail of the noise, each band holds more figures than the one above it.
    band, below = [each for each in above if each >= edge], sum(edge / APART <= each < edge for each in above)
    return band if edge > APART * level and below < len(band) else []


def is_fleet(figures: Figures) -> bool:
    return len(figures) >= FLEET**2 or len({node for pair in figures for node in pair}) >= FLEET


class Marks:
    """Each rail's pass mark, its own level, and that of its siblings (the rails expected to match it)."""

    def __init__(self, rails: Mapping[Rail, Figures], expected: Mapping[Rail, float]) -> None:
        self.level = {
            rail: middle(figures) if rail in expected else usual(figures) for rail, figures in rails.items()
        }
        self.fast_few = {rail: fast_few(figures, self.level[rail]) for rail, figures in rails.items()}
        self.level.update({rail: median(few) for rail, few in self.fast_few.items() if few})
        self.siblings: dict[Rail, float] = {}
        self.mark: dict[Rail, float] = {}
        for rail, figures in rails.items():
            kin = [level for other, level in self.level.items() if expected.get(other) == expected.get(rail)]
            self.siblings[rail] = median_high(kin)
            peers = self.level[rail] if is_fleet(figures) else self.siblings[rail]
            mark = expected.get(rail, PASS_SHARE * self.level[rail])
            if peers >= mark and is_fleet(figures):
                mark = min(mark, ALIKE * peers)
            self.mark[rail] = max(mark, PEER_SHARE * peers)
