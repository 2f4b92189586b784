"""Chooses the partners that can settle a doubt about a node in service."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from gate.blame.rounds import Pairing
from gate.model.catalogue import BANDWIDTH
from gate.policy.trials import Gap, Trial, doubts


def mates_first(
    nodes: Sequence[str], witnesses: Sequence[str], leaves: Iterable[Mapping[str, str]]
) -> list[str]:
    """Two on each leaf of the nodes come first, since only they can rule out that switch."""
    mates: list[str] = []
    for leaf_of in leaves:
        for leaf in dict.fromkeys(leaf_of[node] for node in nodes if node in leaf_of):
            mates += [witness for witness in witnesses if leaf_of.get(witness) == leaf][:2]
    return list(dict.fromkeys([*mates, *witnesses]))


def higher_doubts(node: str, trials: Sequence[Trial]) -> list[Gap]:
    """Blame judges the bandwidth, and a failed GPU needs no second opinion."""
    others = [t for t in trials if (t.step != BANDWIDTH or not t.why) and not t.failing_gpus]
    return doubts(node, others, {})


def _has_passed(trials: Sequence[Trial]) -> bool:
    return any(trial.b and trial.passed and trial.step != BANDWIDTH for trial in trials)


def next_opinions(
    trials: Mapping[str, Sequence[Trial]], rails: Sequence[str | None], settled: set[str]
) -> list[Pairing]:
    """Pairs the nodes at hand, whose trials these are.

    A clean partner comes first, and adds the node to settled. Failing that, two in doubt may clear each other.
    """
    doubts = {node: {gap.rail for gap in higher_doubts(node, own)} for node, own in trials.items()}
    clean = [node for node, own in trials.items() if not doubts[node] and _has_passed(own)]
    waiting = [node for node in trials if doubts[node] and None not in doubts[node] and node not in settled]
    pairings = []
    while waiting:
        node = waiting.pop(0)
        met = {trial.partner(node) for trial in trials[node] if trial.why and trial.step != BANDWIDTH}
        if partner := next((other for other in (*clean, *waiting) if other not in met), None):
            settled.update([node] if partner in clean else [])
            (clean if partner in clean else waiting).remove(partner)
            doubted = doubts[node] | doubts[partner]
            pairings.append(Pairing(node, partner, tuple(rail for rail in rails if {rail, ""} & doubted)))
    return pairings
