"""Turn the evidence of all rails into verdicts, each with its counts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from gate.sweep.blame.evidence import MIN_PARTNERS, REST, Evidence, weigh
from gate.sweep.blame.marks import PEER_SHARE, Figures, Marks, Rail, is_fleet, middle, pair_figures
from gate.sweep.blame.odds import combined
from gate.sweep.blame.records import Accusation, Assessment, Group, Measurement, SlowRail, name_order

# Failed runs and figures this far under the median are rare by chance, so fewer of them convict.
CRAWL_SHARE = 0.4


def assess(measurements: Iterable[Measurement], expected: Mapping[Rail, float] | None = None) -> Assessment:
    """Judge nodes of one kind (one profile) from all the measurements of one sweep, in any order.

    `expected` holds each rail's pass mark in the unit of the values: the lowest good figure, with the
    margin already taken off. It is raised where the fleet or the sibling rails do far better. A rail
    without one gets a mark from its own figures, so its `proven` means only "as fast as the others".

    A sweep that was cut short can be assessed too: what lacks evidence is suspect or undecided.
    """
    rails = pair_figures(measurements)
    marks = Marks(rails, expected or {})
    evidence = weigh(rails, marks.mark)
    crawl_marks = {rail: min(marks.mark[rail], CRAWL_SHARE * middle(rails[rail])) for rail in rails}
    crawling = weigh(rails, crawl_marks)
    blamed, suspects, groups, slow_rails = [], [], [], []
    for rail in sorted(rails, key=name_order):
        seen = evidence[rail]
        for node in sorted(seen.doubted, key=name_order):
            if node in seen.blamed:
                blamed.append(Accusation(node, rail, _counts(seen, node, marks.mark[rail])))
            elif node in crawling[rail].blamed:
                blamed.append(Accusation(node, rail, _counts(crawling[rail], node, crawl_marks[rail])))
            elif not seen.slow_everywhere:
                why = f"{_counts(seen, node, marks.mark[rail])}; {_doubt(seen, node)}"
                suspects.append(Accusation(node, rail, why))
        groups += _groups(seen, rail)
        slow_rails += _slow_rail(seen, rail, rails[rail], marks)
    tested = {(node, rail) for rail in rails for node in evidence[rail].results}
    proven = frozenset((node, rail) for node, rail in tested if evidence[rail].proves(node))
    undecided = frozenset(tested - proven - {(node, rail) for node, rail, _ in blamed + suspects})
    return Assessment(blamed, suspects, groups, slow_rails, proven, undecided, marks.mark)


def _under(mark: float) -> str:
    return f"under {mark:.4g} or failed" if mark else "failed"


def _counts(seen: Evidence, node: str, mark: float) -> str:
    own = combined(seen.by_side(node).values())
    text = f"{_under(mark)} with {own} partners, against {seen.other_pairs(node)} other pairs"
    set_aside = seen.counts[node].total - own.total
    return f"{text} (not counting {set_aside} with other slow nodes)" if set_aside else text


def _doubt(seen: Evidence, node: str) -> str:
    own = combined(seen.by_side(node).values())
    if own.total < MIN_PARTNERS:
        return "too few partners to tell"
    if own.slow < 2 * own.fast:
        return "it passes too often to be blamed"
    if node in seen.maybe_a_leaf:
        return "its neighbours by name are slow too: test them against each other to rule out their switch"
    if seen.groups and seen.side[node] == REST:
        return "it may belong to a slow group"
    if len(seen.outliers) > 1:
        return "chance, or a slow switch that it shares with other slow nodes, could explain it"
    return "chance could explain it"


def _groups(seen: Evidence, rail: Rail) -> list[Group]:
    groups = [
        Group(
            sorted(group.nodes - seen.blamed, key=name_order),
            rail,
            f"slow in {group.across} pairs with other nodes, and in {group.within} among themselves",
        )
        for group in seen.groups
        if group.nodes - seen.blamed
    ]
    return sorted(groups, key=lambda group: name_order(group.nodes[0]))


def _slow_rail(seen: Evidence, rail: Rail, figures: Figures, marks: Marks) -> list[SlowRail]:
    if seen.slow_everywhere or seen.congested:
        return [SlowRail(rail, f"{_under(marks.mark[rail])} in {seen.background} pairs")]
    level, siblings = marks.level[rail], marks.siblings[rail]
    if is_fleet(figures) and not seen.groups and 0 < level < PEER_SHARE * siblings:
        why = f"its {len(figures)} pairs usually reach {level:.4g}, and the other rails {siblings:.4g}"
        return [SlowRail(rail, f"{why}: a fault, unless it is a slower kind of link")]
    return []
