"""An acceptance's verdicts in simulation, and how long one takes: python -m tests.bench.accept.

The second part runs on the fake testbed, with perftest's stand-ins taking their durations and a second more.
"""

import random
import tempfile
import time
from pathlib import Path

import pytest

from tests.lab.batch_model import accept
from tests.lab.testbed import FakeCluster

SIZE, SEEDS = 16, range(2000, 2200)


def verdicts(count, share):
    right = 0
    for seed in SEEDS:
        slow = {f"n{number}": share for number in random.Random(seed).sample(range(SIZE), count)}
        results, _ = accept(SIZE, slow, seed, rails=8)
        right += {node for node in results if results[node] != "passed"} == set(slow)
    print(f"{count} of {SIZE} nodes at {share:.0%}: exactly those fail in {right} of {len(SEEDS)} seeds")


def duration():
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        lab, ends = FakeCluster(Path(folder), patch, size=2, gpus=8), []
        for node in lab.nodes:
            lab.behave(node, overhead=1)
        began = time.monotonic()
        said = lab.accept(
            *lab.nodes, show=lambda _, left: left and ends.append(time.monotonic() - began + left)
        )
        seconds = time.monotonic() - began
    print(f"{[result for result, _ in said.values()]} after {seconds:.0f} s")
    print(f"the end was foretold for {ends[0]:.0f} s at first, and for {ends[len(ends) // 2]:.0f} s half-way")


if __name__ == "__main__":
    for case in ((0, 1), (1, 0.8), (3, 0.8), (3, 0.5)):
        verdicts(*case)
    duration()
