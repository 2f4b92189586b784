"""Finds the rails that a loss is on, and probes one that is on none alone."""

from __future__ import annotations

from statistics import median

from gate.blame.scale.mixing import SMALL
from gate.blame.scale.records import AllReduce, Layout, Loss, Measured, Nodes
from gate.blame.scale.rounds import CLEARLY_GOOD, SLOW, STILL_SLOW, Rounds, level_of, under

# NCCL's defaults are 2, which crosses rails where that looks faster, and to merge the ports of an adapter.
PROBES = (
    ("NCCL_CROSS_NIC=0",),
    ("NCCL_CROSS_NIC=1",),
    ("NCCL_IB_MERGE_NICS=0", "NCCL_NET_MERGE_LEVEL=LOC"),
)


def _each_rail(
    rounds: Rounds, layout: Layout, loss: Loss, control: Nodes | None
) -> tuple[list[Measured], list[float]]:
    """Each rail in a run of its own, all at once, and what it should reach: as on the control, or its siblings."""
    nodes = loss.shown_by.run.nodes
    own, other = ([AllReduce(group, rail) for rail in layout.rails] for group in (nodes, control or ()))
    if control:
        both = (
            rounds.run(own + other) if set(nodes).isdisjoint(control) else rounds.run(own) + rounds.run(other)
        )
        measured, peers = both[: len(own)], both[len(own) :]
    else:
        measured = peers = rounds.run(own)
    marks = [layout.marks.get(rail, 0) for rail in layout.rails]
    weights = marks if all(marks) else [1] * len(marks)
    level = level_of(each.busbw / weight for each, weight in zip(peers, weights))
    if control and loss.nodes:
        # A rail that is slow on the control too is not these nodes' loss.
        usual = [level * weight for weight in weights]
        return measured, [each.busbw if under(each, SLOW * u) else u for each, u in zip(peers, usual)]
    return measured, [max(level * weight, mark / SLOW) for weight, mark in zip(weights, marks)]


def _slow_alone(rounds: Rounds, run: AllReduce, expected: float) -> Measured | None:
    """On one rail NVLink has no part, so a pair shows what a small group does."""
    for nodes in dict.fromkeys([run.nodes[:2], run.nodes] if len(run.nodes) <= SMALL else [run.nodes]):
        if under(measured := rounds.alone(run._replace(nodes=nodes)), STILL_SLOW * expected):
            return measured
    return None


def follow_rails(rounds: Rounds, layout: Layout, loss: Loss, control: Nodes | None) -> Loss:
    """The loss with its rails, or with the probes. control is a group that does not have it."""
    if len(layout.rails) < 2:
        return loss
    measured, expected = _each_rail(rounds, layout, loss, control)
    rails = sorted(zip(measured, expected), key=lambda rail: rail[0].busbw / (rail[1] or 1))
    doubted = [(each.run, usual) for each, usual in rails if under(each, SLOW * usual)]
    typical = median(each.busbw / (usual or 1) for each, usual in rails)
    all_alike = len(doubted) == len(rails) or (len(rails) > 2 and typical < CLEARLY_GOOD * CLEARLY_GOOD)
    slow = []
    for run, usual in doubted:
        if alone := _slow_alone(rounds, run, usual):
            if all_alike:
                return loss._replace(shown_by=alone, expected=usual)
            slow.append((alone, usual))
    if slow:
        names = {each.run.rail for each, _ in slow}
        named = tuple(rail for rail in layout.rails if rail in names)
        return loss._replace(shown_by=slow[0][0], expected=slow[0][1], rails=named)
    if not doubted and typical < CLEARLY_GOOD:
        return loss  # too slight to place
    probes = tuple(rounds.alone(loss.shown_by.run._replace(variables=probe)) for probe in PROBES)
    return loss._replace(together=True, probes=probes)
