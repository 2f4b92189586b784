"""A model of all-reduce on a two-tier fabric with a leaf for each rail, and the faults that the search must find.

A ring is as slow as its slowest link, and NCCL gives each rail the same share, so one slow rail of one node sets the
pace of its whole group. Two nodes send the data once and not twice: NVLink limits them, and hides the first third of a
loss. The figures are those of eight 400G rails.
"""

import math
import random
from dataclasses import dataclass, field

from gate.blame.scale.records import Layout, Measured
from gate.blame.scale.search import Search

RAIL_GBYTES, NVLINK_GBYTES, MARK_SHARE = 46.5, 470.0, 0.68


@dataclass
class Fabric:
    """Each fault is a function of a run's nodes and one of its rails, and gives the share that is left. 0 hangs."""

    count: int = 256
    seed: int = 0
    leaf_size: int = 32
    rail_count: int = 8
    noise: float = 0.03
    unlucky: float = 0  # the share of the groups across leaves that routing makes slow
    uplinks: float = 1  # for each node of a leaf
    faults: list = field(default_factory=list)
    together: dict = field(
        default_factory=dict
    )  # by a run's first variable, what is left on all rails at once

    def __post_init__(self):
        self.random = random.Random(self.seed)
        self.nodes = [f"n{n + 1}" for n in range(self.count)]
        self.rails = [str(rail) for rail in range(self.rail_count)]
        self.leaf = {node: n // self.leaf_size for n, node in enumerate(self.nodes)}

    def members(self, leaf):
        return [node for node in self.nodes if self.leaf[node] == leaf]

    def slow(self, nodes, share, rail=None, from_size=2):
        bad = set(nodes)

        def fault(group, on):
            return (
                share if rail in (None, on) and len(group) >= from_size and not bad.isdisjoint(group) else 1
            )

        self.faults.append(fault)

    def slow_uplinks(self, leaves, share, rail=None):
        def fault(group, on):
            used = {self.leaf[node] for node in group}
            return share if rail in (None, on) and len(used) > 1 and not used.isdisjoint(leaves) else 1

        self.faults.append(fault)

    def _crowding(self, runs):
        """For each leaf, the share of their rate that the rings which leave it get."""
        leaving = dict.fromkeys(self.leaf.values(), 0)
        for nodes in {run.nodes for run in runs}:
            for a, b in zip(nodes, nodes[1:] + nodes[:1]):
                leaving[self.leaf[a]] += self.leaf[a] != self.leaf[b]
        return {leaf: min(1, self.uplinks * self.leaf_size / (n or 1)) for leaf, n in leaving.items()}

    def true_figure(self, run, crowding=None):
        size, rails = len(run.nodes), [run.rail] if run.rail else self.rails
        share = min([1, *(fault(run.nodes, rail) for fault in self.faults for rail in rails)])
        if len(leaves := {self.leaf[node] for node in run.nodes}) > 1:
            share = min([share, *(crowding[leaf] for leaf in leaves if crowding)])
            if self.unlucky and random.Random(f"{self.seed}{sorted(run.nodes)}").random() < self.unlucky:
                share = min(share, 0.5)
        if not run.rail and self.together:
            share *= self.together.get((*run.variables, None)[0], self.together[None])
        wire = share * RAIL_GBYTES * len(rails)
        if size == 2:
            return wire if run.rail else min(NVLINK_GBYTES, 1.875 * wire)
        return wire * (1 - 0.004 * math.log2(size / 4) ** 2)  # latency costs 256 nodes a seventh

    def measure(self, runs):
        used = [
            (node, rail)
            for run in runs
            for node in run.nodes
            for rail in [run.rail] * bool(run.rail) or self.rails
        ]
        assert len(used) == len(set(used)) > 0
        assert all(len(run.nodes) > 1 for run in runs)
        crowding = self._crowding(runs)
        figures = [self.true_figure(run, crowding) * self.random.gauss(1, self.noise) for run in runs]
        return [Measured(run, figure, "" if figure else "it hung") for run, figure in zip(runs, figures)]

    def search(self, known="map"):
        """known is the source of the leaves: map, slurm or none."""
        rails = {"map": self.rails, "slurm": [None], "none": []}[known]
        leaves = {
            r: {node: f"leaf{leaf}" + (f"-{r}" if r else "") for node, leaf in self.leaf.items()}
            for r in rails
        }
        marks = dict.fromkeys(self.rails, MARK_SHARE * RAIL_GBYTES)
        search = Search(
            Layout(self.nodes, self.rails, leaves, {**marks, None: sum(marks.values())}), self.measure
        )
        search.run()
        return search
