"""Every other explanation of a doubted node's results. A node is blamed when none is left."""

from __future__ import annotations

from statistics import median

from gate.blame.evidence import BLAME_RISK, MIN_PARTNERS, REST, Evidence
from gate.blame.marks import APART, PASS_SHARE
from gate.blame.odds import Tally, combined

SAME_LEVEL = 1.07  # medians of several figures within this factor cannot be told apart
WITNESSES = 20


def blamed(seen: Evidence) -> set[str]:
    if seen.slow_everywhere:
        return set()
    return {node for node in seen.doubted if excuse(seen, node) is None}


def excuse(seen: Evidence, node: str) -> str | None:
    counts = seen.by_side(node).values()
    if combined(counts).total < MIN_PARTNERS:
        return "too few partners to tell"
    if any(count.slow < 2 * count.fast for count in counts):
        return "it passes too often to be blamed"
    if seen.passing and _typical(seen, node) > PASS_SHARE * seen.passing:
        return "it is within a tenth of the pairs that pass"
    if node in seen.maybe_a_leaf and node in seen.leaf_of:
        return "no test with a node on its leaf rules out that switch"
    if node in seen.maybe_a_leaf:
        return "its neighbours by name are slow too: test them together to rule out their switch"
    if _passes_in_bad_company(seen, node) or _is_faster_with_an_outlier(seen, node):
        return "it does best with other slow nodes, so they may share a slow switch"
    unsure = {side for side, risk in seen.risks(node).items() if risk >= BLAME_RISK}
    if REST in unsure or not seen.sizes:
        return "chance could explain it"
    if unsure or seen.may_be_shut_in(node):
        return "it may belong to a slow group"
    if _may_be_alone_on_its_leaf(seen, node):
        return "it reads like the pairs between groups, so it may be the only node of its group"
    return None


def _typical(seen: Evidence, node: str) -> float:
    return median(seen.figure(node, other) for other in seen.results[node])


def _passes_in_bad_company(seen: Evidence, node: str) -> bool:
    """A bad node's few passes are with ordinary nodes. A leaf's are with nodes that are often slow too."""
    ordinary = [_is_ordinary(seen, partner) for partner in sorted(seen.passed_with(node))[:WITNESSES]]
    return 2 * sum(ordinary) < len(ordinary)


def _is_ordinary(seen: Evidence, node: str) -> bool:
    count = seen.by_side(node).get(seen.side[node], Tally())
    return count.fast >= 2 and count.fast > 1.5 * count.slow


def _is_faster_with_an_outlier(seen: Evidence, node: str) -> bool:
    """A bad end limits all its pairs alike. Two that do better together are limited by something else."""
    if seen.counts[node].fast:
        return False
    return any(
        seen.figure(node, other) > APART * max(seen.level(node), seen.level(other))
        for other in seen.outliers.intersection(seen.results[node])
    )


def _may_be_alone_on_its_leaf(seen: Evidence, node: str) -> bool:
    """Under a slow spine, a node whose leaf-mates were not tested is slow with everyone."""
    if not seen.groups or 3 * max(seen.sizes.values()) > 2 * sum(seen.sizes.values()):
        return False
    partners = seen.results[node].keys() - seen.outliers
    for side in seen.sizes:
        figures = [seen.figure(node, other) for other in partners if seen.side[other] == side]
        margin = SAME_LEVEL if len(figures) >= MIN_PARTNERS else APART
        if figures and not seen.crossing / margin <= median(figures) <= seen.crossing * margin:
            return False
    return True
