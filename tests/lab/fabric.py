"""A simulated fabric, a stand-in for pair tests at a scale that no lab has. Full speed is 1."""

from itertools import combinations
from random import Random

from gate.blame import Measurement
from gate.blame.rounds import next_round

PASS_MARK = 0.9
LEAF_SIZE = 32


class Fabric:
    """A test reads the slowest of its two ends and its path. A path keeps its luck for the night."""

    def __init__(self, seed, nodes=1024, rails=8, bad=0.01, unlucky=0.15, noise=0.03):
        self.seed, self.unlucky, self.noise = seed, unlucky, noise
        self.random = Random(f"fabric {seed}")
        self.nodes = [f"n{number}" for number in range(nodes)]
        self.rails = [f"rail{number}" for number in range(rails)]
        self.expected = dict.fromkeys(self.rails, PASS_MARK)
        ends = [(node, rail) for node in self.nodes for rail in self.rails]
        self.bad = {end: self._degraded() for end in self.random.sample(ends, round(bad * len(ends)))}
        self.behind = {}  # (node, rail) -> the slow switch that it is behind
        self.leaves = None  # as a map gives them
        self.uplink = 0.6
        self._luck = {}

    def _degraded(self):
        return self.random.uniform(0.5, 0.8)

    def slow_leaf(self, nodes, rail="rail0"):
        self.behind.update({(node, rail): nodes[0] for node in nodes})

    def slow_spine(self, rail="rail0", leaf_size=LEAF_SIZE):
        for start in range(0, len(self.nodes), leaf_size):
            self.slow_leaf(self.nodes[start : start + leaf_size], rail)

    def measure(self, a, b, rail):
        path = (min(a, b), max(a, b), rail)
        if path not in self._luck:
            self._luck[path] = self._degraded() if self.random.random() < self.unlucky else 1
        crossing = self.uplink if self.behind.get((a, rail)) != self.behind.get((b, rail)) else 1
        speed = min(self.bad.get((a, rail), 1), self.bad.get((b, rail), 1), self._luck[path], crossing)
        return Measurement(a, b, rail, speed * self.random.gauss(1, self.noise) or None)

    def all_pairs(self):
        return [self.measure(a, b, rail) for a, b in combinations(self.nodes, 2) for rail in self.rails]

    def random_rounds(self, count):
        measurements = []
        for _ in range(count):
            order = self.random.sample(self.nodes, len(self.nodes))
            pairs = zip(order[::2], order[1::2])
            measurements += [self.measure(a, b, rail) for a, b in pairs for rail in self.rails]
        return measurements

    def run(self, pairings):
        busy = [node for a, b, _ in pairings for node in (a, b)]
        assert len(busy) == len(set(busy)), "a node has one partner a round"
        assert all(rails for _, _, rails in pairings), "a pairing tests something"
        return [self.measure(a, b, rail) for a, b, rails in pairings for rail in rails]

    def sweep(self):
        """The real planner's rounds: all measurements, and how many there were after each round."""
        measurements, rounds = [], []
        while pairings := next_round(
            self.nodes, self.rails, measurements, self.expected, self.seed, self.leaves
        ):
            measurements += self.run(pairings)
            rounds.append(len(measurements))
        return measurements, rounds
