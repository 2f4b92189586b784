"""What a patrol gives to blame, and what it reads from the assessment."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import median_low

from gate.blame import Accusation, Assessment, Measurement
from gate.blame.peers import Peers
from gate.model.catalogue import BANDWIDTH
from gate.model.sweep import RailResult
from gate.policy.trials import Figure


def lowered_marks(peers: Peers, figures: Mapping[str, Figure]) -> dict[str | None, float]:
    """By rail. A mark that no rail reaches says nothing; one that its siblings reach holds."""
    missed = {rail for rail, figure in figures.items() if peers.is_out_of_reach(BANDWIDTH, figure)}
    reached = {figure.mark for rail, figure in figures.items() if rail not in missed}
    lowered = (rail for rail in missed if figures[rail].mark not in reached)
    return {rail: peers.mark(BANDWIDTH, figures[rail]) or 0 for rail in lowered}


def usual_figure(measurements: Iterable[Measurement], node: str, rail: str | None) -> float:
    """The median over its partners, each in the slower direction."""
    by_pair = defaultdict(list)
    for each_way in measurements:
        if node in each_way[:2] and each_way.rail == rail:
            by_pair[frozenset(each_way[:2])].append(each_way.value or 0)
    return median_low(map(min, by_pair.values()))


def shared_leaf(nodes: Sequence[str], leaf_of: Mapping[str, str]) -> str | None:
    """The one that has three quarters of the nodes."""
    leaf, count = Counter(map(leaf_of.get, nodes)).most_common(1)[0]
    return leaf if 4 * count >= 3 * len(nodes) else None


def by_node(charges: Iterable[Accusation]) -> dict[str, list[Accusation]]:
    found: dict[str, list[Accusation]] = {}
    for charge in charges:
        found.setdefault(charge.node, []).append(charge)
    return found


def rail_results(seen: Assessment) -> dict[tuple[str, str | None], RailResult]:
    """By node and rail. One that is absent is undecided."""
    results: dict[tuple[str, str | None], RailResult] = dict.fromkeys(seen.proven, "proven")
    results.update({(charge.node, charge.rail): "blamed" for charge in seen.blamed})
    results.update({(charge.node, charge.rail): "suspect" for charge in seen.suspects})
    return results
