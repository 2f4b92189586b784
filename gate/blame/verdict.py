"""Turn the evidence of all rails into verdicts, each with its counts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from statistics import median

from gate.blame import excuses
from gate.blame.evidence import Evidence, weigh
from gate.blame.marks import PASS_SHARE, PEER_SHARE, Figures, Marks, Rail, is_fleet, middle, pair_figures
from gate.blame.odds import combined
from gate.blame.records import Accusation, Assessment, Group, Leaves, Measurement, SlowRail
from gate.model.text import name_order

# Failed runs and figures this far under the median are rare by chance, so fewer of them convict.
CRAWL_SHARE = 0.4


def assess(
    measurements: Iterable[Measurement],
    expected: Mapping[Rail, float] | None = None,
    leaves: Leaves | None = None,
) -> Assessment:
    """Judge nodes of one kind (one profile) from all the measurements of one sweep, in any order.

    `expected` holds each rail's pass mark in the unit of the values: the lowest good figure, with the
    margin already taken off. It is raised where the fleet or the sibling rails do far better. A rail
    without one gets a mark from its own figures, so its `proven` means only "as fast as the others".

    `leaves` replaces the guess that neighbours by name share a switch.

    A sweep that was cut short can be assessed too: what lacks evidence is suspect or undecided.
    """
    rails = pair_figures(measurements)
    marks = Marks(rails, expected or {})
    evidence = weigh(rails, marks.mark, leaves)
    crawl_marks = {rail: _crawl_mark(rail, rails[rail], marks) for rail in rails}
    crawling = weigh(rails, crawl_marks, leaves)
    blamed, suspects, groups, slow_rails = [], [], [], []
    for rail in sorted(rails, key=name_order):
        seen = evidence[rail]
        reasons = {
            node: _counts(crawling[rail], node, crawl_marks[rail])
            for node in seen.doubted & excuses.blamed(crawling[rail])
        }
        reasons.update({node: _charge(seen, node, marks.mark[rail]) for node in excuses.blamed(seen)})
        for node in sorted(seen.doubted, key=name_order):
            if node in reasons:
                blamed.append(Accusation(node, rail, reasons[node]))
            elif not seen.slow_everywhere:
                why = f"{_counts(seen, node, marks.mark[rail])}; {excuses.excuse(seen, node)}"
                suspects.append(Accusation(node, rail, why))
        groups += _groups(seen, rail, reasons.keys())
        slow_rails += _slow_rail(seen, rail, rails[rail], marks)
    tested = {(node, rail) for rail in rails for node in evidence[rail].results}
    # With no mark but its own, a slow rail would vouch for itself.
    unsound = {rail for rail in rails if rail not in (expected or {}) and _trails(rail, rails[rail], marks)}
    proven = frozenset(
        (node, rail) for node, rail in tested if rail not in unsound and evidence[rail].proves(node)
    )
    undecided = frozenset(tested - proven - {(node, rail) for node, rail, _ in blamed + suspects})
    return Assessment(blamed, suspects, groups, slow_rails, proven, undecided, marks.mark)


def _crawl_mark(rail: Rail, figures: Figures, marks: Marks) -> float:
    """A second, lower mark. Where only a few pairs are fast, a bad node is one that trails all the others."""
    return min(marks.mark[rail], (PASS_SHARE if marks.fast_few[rail] else CRAWL_SHARE) * middle(figures))


def _shown(figure: float) -> str:
    return f"{figure:.0f}" if 1e3 <= figure < 1e12 else f"{figure:.4g}"


def _under(mark: float) -> str:
    return f"under {_shown(mark)} or failed" if mark else "failed"


def _counts(seen: Evidence, node: str, mark: float) -> str:
    own = combined(seen.by_side(node).values())
    text = f"{_under(mark)} with {own} partners, against {seen.other_pairs(node)} other pairs"
    set_aside = seen.counts[node].total - own.total
    return f"{text} (not counting {set_aside} with other slow nodes)" if set_aside else text


def _charge(seen: Evidence, node: str, mark: float) -> str:
    text = _counts(seen, node, mark)
    if node not in seen.leaf_of and len(seen.outliers) > 2 and seen.outliers.isdisjoint(seen.results[node]):
        return f"{text}; it has met none of the other slow nodes, which would rule out a shared switch"
    return text


def _groups(seen: Evidence, rail: Rail, blamed: Set[str]) -> list[Group]:
    groups = [
        Group(
            sorted(group.nodes - blamed, key=name_order),
            rail,
            f"slow in {group.across} pairs with other nodes, and in {group.within} among themselves",
        )
        for group in seen.groups
        if group.nodes - blamed
    ]
    return sorted(groups, key=lambda group: name_order(group.nodes[0]))


def _trails(rail: Rail, figures: Figures, marks: Marks) -> bool:
    return 0 < marks.level[rail] < PEER_SHARE * marks.siblings[rail] and is_fleet(figures)


def _slow_rail(seen: Evidence, rail: Rail, figures: Figures, marks: Marks) -> list[SlowRail]:
    if seen.slow_everywhere or seen.congested:
        why = f"{_under(marks.mark[rail])} in {seen.background} pairs"
        if few := marks.fast_few[rail]:
            why += (
                f"; {len(few)} pairs reach {_shown(median(few))} and most {_shown(middle(figures))},"
                " so check the links between the leaves"
            )
        return [SlowRail(rail, why)]
    if not seen.groups and _trails(rail, figures, marks):
        level, siblings = marks.level[rail], marks.siblings[rail]
        why = (
            f"its {len(figures)} pairs usually reach {_shown(level)}, and the other rails {_shown(siblings)}"
        )
        return [SlowRail(rail, f"{why}: a fault, unless it is a slower kind of link")]
    return []
