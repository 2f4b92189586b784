"""Whom an acceptance pairs, and whom its batch convicts."""

import itertools
import random

import pytest

from gate.blame.acceptance import judge_cabling
from gate.blame.batch import rotation
from gate.fabric.finding import FabricFinding
from tests.lab.batch_model import accept


@pytest.mark.parametrize("share", [0.5, 0.8], ids=["under the mark", "only under its batch"])
@pytest.mark.parametrize(("size", "count"), [(3, 1), (5, 0), (6, 2), (16, 1), (17, 5)])
def test_exactly_the_slow_nodes_fail(size, count, share):
    for seed in range(5):
        slow = {f"n{number}": share for number in random.Random(seed).sample(range(size), count)}
        results, rounds = accept(size, slow, seed, noise=0.02)
        assert {node for node in results if results[node] != "passed"} == set(slow)
        assert rounds <= 6


def test_a_batch_that_is_slow_throughout_fails_throughout():
    results, _ = accept(6, {f"n{number}": 0.5 for number in range(6)}, seed=0)
    assert set(results.values()) == {"failed"}


@pytest.mark.parametrize("size", range(1, 8))
def test_under_load_everyone_takes_part_in_each_round_and_meets_everyone(size):
    nodes = [f"n{number}" for number in range(size)]
    rounds = [rotation(nodes, number) for number in range(1, size + 1)]
    assert all(sorted(itertools.chain(*groups)) == nodes for groups in rounds)
    assert {frozenset(g) for groups in rounds for g in groups} >= set(
        map(frozenset, itertools.combinations(nodes, 2))
    )


def test_only_a_finding_about_its_own_cable_fails_a_node():
    def verdicts(check, *nodes):
        cabling = judge_cabling("n1", [FabricFinding(check, "this", "that", "Mend it", nodes=nodes)])
        return [name for name, said in cabling._asdict().items() if said]

    assert verdicts("fabric.crossed", "n1") == ["failures"]
    assert verdicts("fabric.rail", "n1", "n2") == ["doubts"]
    assert verdicts("fabric.topology", "n1") == ["warnings"]
    assert verdicts("fabric.crossed", "n2") == verdicts("fabric.uplinks") == []
