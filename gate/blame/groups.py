"""Find the sets of nodes that are fast within and slow across: a fault of the fabric."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from math import lgamma, log
from typing import NamedTuple

from gate.blame.marks import Results
from gate.blame.odds import Tally, chance, combined, log_chance, log_choose, tally

# A group drains nobody and shields its members, so it needs less certainty than blame does.
LOG_RISK = log(0.05)
# A known leaf is named to a technician, and every rail of every night is a try.
LOG_LEAF_RISK = log(1e-4)
# A pass needs both ends and the path to be good, so it says more than a slow result.
PULL, PUSH = 2, -1

Weights = dict[str, dict[str, int]]


class Cluster(NamedTuple):
    nodes: frozenset[str]
    within: Tally
    across: Tally


def find_groups(results: Results, counts: dict[str, Tally]) -> list[Cluster]:
    troubled = {node for node, count in counts.items() if count.slow >= 2}
    sets = [nodes for nodes in _communities(results, troubled) if len(nodes) > 1]
    # Everyone is slow with a bad node, which must not make a group of everyone.
    loners = {node for node in troubled.difference(*sets) if counts[node].mostly_slow}
    clusters = _cut_off(results, sets, loners)
    members = {node for cluster in clusters for node in cluster.nodes}
    if len(clusters) > 1 and 2 * len(members | loners) < len(results):
        # Nor must a real group make one of those who happened to meet it.
        clusters = _cut_off(results, [set(cluster.nodes) for cluster in clusters], loners | members)
    if not clusters:
        return []
    _, others = _split(results, clusters, loners)
    groups = [
        cluster
        for cluster in clusters
        if log_chance(cluster.across, others) + log_choose(len(results), len(cluster.nodes)) < LOG_RISK
    ]
    if not groups or (len(groups) == 1 and 2 * len(groups[0].nodes) > len(results)):
        return []
    return groups if _beyond_chance(results, groups, loners) else []


def slow_leaves(results: Results, leaf_of: Mapping[str, str]) -> list[Cluster]:
    """The known leaves whose nodes pass with each other, and are nearly all slow with the others."""
    on_leaf = defaultdict(set)
    for node in results.keys() & leaf_of.keys():
        on_leaf[leaf_of[node]].add(node)
    clusters, witnesses = [], {}
    for nodes in map(frozenset, map(on_leaf.__getitem__, sorted(on_leaf))):
        across = [
            tally(slow for other, slow in results[node].items() if other not in nodes) for node in nodes
        ]
        within = tally(slow for a in nodes for b, slow in results[a].items() if a < b and b in nodes)
        by_node = tally(count.mostly_slow for count in across if count.total)
        if by_node.slow >= 2 and by_node.mostly_slow and within.fast > within.slow:
            clusters.append(Cluster(nodes, within, combined(across)))
            witnesses[nodes] = combined(across).without(max(across))  # one bad node must not make a slow leaf
    others = _split(results, clusters, set())[1] if clusters else Tally()
    return [
        each
        for each in clusters
        if log_chance(witnesses[each.nodes], others) + log(len(on_leaf)) < LOG_LEAF_RISK
    ]


def _communities(results: Results, nodes: set[str]) -> list[set[str]]:
    """Join nodes, then the sets that they form, for as long as passes outweigh slow results."""
    members = {node: {node} for node in sorted(nodes)}
    weights = {
        node: {other: PUSH if slow else PULL for other, slow in results[node].items() if other in nodes}
        for node in members
    }
    while True:
        label = _settle(weights)
        joined: dict[str, set[str]] = defaultdict(set)
        between: Weights = {name: defaultdict(int) for name in label.values()}
        for unit, name in label.items():
            joined[name] |= members[unit]
            for other, weight in weights[unit].items():
                if label[other] != name:
                    between[name][label[other]] += weight
        if len(joined) == len(members):
            return list(members.values())
        members, weights = joined, between


def _settle(weights: Weights) -> dict[str, str]:
    """Move each unit to the label that pulls hardest. Each move raises the total pull, so this ends."""
    label = {unit: unit for unit in weights}
    moved = True
    while moved:
        moved = False
        for unit, neighbours in weights.items():
            pull: dict[str, int] = defaultdict(int)
            for other, weight in neighbours.items():
                pull[label[other]] += weight
            now = pull[label[unit]]
            strongest, name = max((weight, name) for name, weight in pull.items())
            if strongest > max(now, 0):
                label[unit], moved = name, True
    return label


def _cut_off(results: Results, sets: list[set[str]], ignored: set[str]) -> list[Cluster]:
    return [cluster for nodes in sets if _is_cut_off(cluster := _cluster(results, nodes, ignored))]


def _cluster(results: Results, nodes: set[str], ignored: set[str]) -> Cluster:
    """Keep the members that are themselves slow with the outside."""

    def across(node: str, inside: set[str]) -> Tally:
        return tally(s for other, s in results[node].items() if other not in inside and other not in ignored)

    kept = {node for node in nodes if (count := across(node, nodes)).mostly_slow and count.slow >= 2}
    within = tally(s for a in kept for b, s in results[a].items() if a < b and b in kept)
    return Cluster(frozenset(kept), within, combined(across(node, nodes) for node in kept))


def _is_cut_off(cluster: Cluster) -> bool:
    if cluster.within.fast <= cluster.within.slow:
        return False
    # Bad nodes that pass now and then also pass with each other now and then.
    return not cluster.across.fast or chance(cluster.across, cluster.within) < 0.01


def _split(results: Results, clusters: list[Cluster], loners: set[str]) -> tuple[Tally, Tally]:
    """The pairs that cross a cluster's border, and the others."""
    side = {node: index for index, cluster in enumerate(clusters) for node in cluster.nodes}
    crossing: list[bool] = []
    others: list[bool] = []
    for a in results.keys() - loners:
        for b, slow in results[a].items():
            if a < b and b not in loners:
                (others if side.get(a) == side.get(b) else crossing).append(slow)
    return tally(crossing), tally(others)


def _beyond_chance(results: Results, groups: list[Cluster], loners: set[str]) -> bool:
    """Some division of random results always looks good: allow for the number of ways to divide."""
    sizes = [len(group.nodes) for group in groups]
    ways = lgamma(len(results) + 1) - sum(lgamma(size + 1) for size in [*sizes, len(results) - sum(sizes)])
    ways -= sum(lgamma(equals + 1) for equals in Counter(sizes).values())
    return log_chance(*_split(results, groups, loners)) + ways < LOG_RISK
