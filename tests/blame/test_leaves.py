"""Blame and its rounds where the map gives the leaves."""

from collections import Counter

import pytest

from gate.blame import Measurement, assess
from gate.blame.rounds import next_round
from tests.lab.fabric import Fabric
from tests.sweep.simulated import SimulatedPatrol

NODES = [f"n{number}" for number in range(64)]
LEAF_OF = {node: f"leaf{number % 4}" for number, node in enumerate(NODES)}


def test_most_first_tests_cross_the_uplinks_and_some_stay_within_each_leaf():
    within = Counter()
    for night in range(4):
        pairs = next_round(NODES, ["0"], [], None, night, {"0": LEAF_OF})
        inside = [LEAF_OF[a] for a, b, _ in pairs if LEAF_OF[a] == LEAF_OF[b]]
        assert sorted(node for pair in pairs for node in pair[:2]) == sorted(NODES)
        assert 0 < len(inside) < len(pairs) / 2
        within.update(inside)
    assert len(within) == 4


def slow_with_other_leaves():
    """n0 is the only node of its leaf that has been tested."""
    others = [node for node in NODES if LEAF_OF[node] != "leaf0"]
    background = [Measurement(a, b, "0", 1) for step in (1, 2, 4) for a, b in zip(others, others[step:])]
    return background + [Measurement("n0", other, "0", 0.5) for other in others[:8]]


@pytest.mark.parametrize(
    ("more", "blamed"),
    [
        ([], False),
        ([("n0", "n4", 1)], False),
        ([("n0", "n4", 0.5), ("n4", "n8", 1)], False),
        ([("n0", f"n{n}", 0.5) for n in (4, 8, 12, 16)], True),
        ([("n4", "n1", 1)], True),
    ],
)
def test_a_node_is_blamed_only_once_its_leaf_is_ruled_out(more, blamed):
    figures = slow_with_other_leaves() + [Measurement(a, b, "0", value) for a, b, value in more]
    assert [node for node, _, _ in assess(figures, {"0": 0.9}, {"0": LEAF_OF}).blamed] == ["n0"] * blamed


def test_the_next_round_gives_it_a_node_of_its_leaf():
    pairs = next_round(
        ["n0", "n4", "n1", "n2"], ["0"], slow_with_other_leaves(), {"0": 0.9}, 0, {"0": LEAF_OF}
    )
    assert {"n0", "n4"} in [set(pair[:2]) for pair in pairs]


def test_bad_neighbours_by_name_on_different_leaves_are_blamed():
    fabric = Fabric(1, 64, 1, bad=0, unlucky=0)
    fabric.bad = {(node, "rail0"): 0.5 for node in NODES[8:12]}
    fabric.leaves = {"rail0": LEAF_OF}
    seen = assess(fabric.sweep()[0], fabric.expected, fabric.leaves)
    assert [node for node, _, _ in seen.blamed] == NODES[8:12]


def test_a_slow_groups_headline_names_its_switch():
    leaf_of = {f"n{number}": f"leaf{number % 4}" for number in range(1, 33)}
    behind = {node for node, leaf in leaf_of.items() if leaf == "leaf1"}
    patrol = SimulatedPatrol(
        32, lambda a, b, rail: 200 if (a in behind) != (b in behind) else 390, 32, rails=1
    )
    patrol.context.leaves = {"0": leaf_of}
    patrol.patrol(patrol.nodes, 1e12)
    (group,) = patrol.conclude()["groups"]
    assert (group["switch"], set(group["nodes"])) == ("leaf1", behind)
    assert (group["why"].startswith("behind leaf1, slow in"), patrol.with_result("drained")) == (True, set())
