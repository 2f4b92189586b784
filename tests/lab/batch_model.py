"""An acceptance's pairs and verdicts on made-up figures: no node, tool or Slurm."""

import random

from gate.blame.acceptance import conclude
from gate.blame.batch import Batch, NodeRecord
from gate.blame.peers import Peers
from gate.model.sweep import Status
from gate.policy.trials import Figure, Trial

USUAL, MARK = 390, 300


def accept(size, slow, seed, rails=2, noise=0.03):
    """slow gives nodes their share of the usual figure on rail 0. Returns each node's result, and the rounds."""
    dice, nodes = random.Random(seed), [f"n{number}" for number in range(size)]
    records = {node: NodeRecord(node, "p") for node in nodes}
    rounds = 0
    while pairs := (batch := Batch(records.values(), 0.75)).next_pairs(nodes):
        rounds += 1
        for pair in pairs:
            trials = []
            for rail in map(str, range(rails)):
                level = USUAL * min(slow.get(node, 1) if rail == "0" else 1 for node in pair)
                for a, b in (
                    (pair, pair[::-1]) if any(batch.wants(n, "bandwidth", rail) for n in pair) else ()
                ):
                    figure = Figure(f"rail {rail}", dice.gauss(level, noise * level), MARK, "Gb/s")
                    trials.append(
                        Trial("bandwidth", a, b, Status.OK, figure.shortfall(), rail, figures=(figure,))
                    )
            for node, other in (pair, pair[::-1]):
                records[node].met.append(other)
                records[node].trials += trials
    batch = Batch(records.values())
    for record in records.values():
        record.retested = True
    return {node: conclude(records[node], batch, Peers(), {}, None)["result"] for node in nodes}, rounds
