"""The planner against a simulated fabric. tests/bench/fabric.py runs it at full size."""

from collections import Counter
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.blame import assess
from gate.blame.rounds import next_round
from tests.bench.fabric import misses, night
from tests.lab.fabric import Fabric

SEEDS = range(4)


def ends(accusations):
    return {(node, rail) for node, rail, _ in accusations}


def swept(fabric):
    return assess(fabric.sweep()[0], fabric.expected)


@pytest.mark.parametrize(
    ("nodes", "rails"), [([], ["r"]), (["a"], ["r"]), (["a", "a"], ["r"]), (["a", "b"], [])]
)
def test_nothing_to_pair(nodes, rails):
    assert next_round(nodes, rails, [], None, 0) == []


@pytest.mark.parametrize("count", [7, 8])
def test_everyone_meets_everyone_over_consecutive_nights(count):
    nodes = [f"n{n}" for n in range(count)]
    met = [
        tuple(sorted(pair[:2])) for day in range(100, 107) for pair in next_round(nodes, ["r"], [], None, day)
    ]
    assert sorted(met) == list(combinations(nodes, 2))


@pytest.mark.parametrize(("nodes", "rounds"), [(2, 1), (3, 2), (16, 1), (17, 2)])
def test_a_clean_fabric_is_done_at_once(nodes, rounds):
    fabric = Fabric(0, nodes, rails=2, bad=0, unlucky=0, noise=0)
    assert len(fabric.sweep()[1]) == rounds
    assert len(swept(fabric).proven) == 2 * nodes


def test_only_the_slow_rail_is_tested_again():
    fabric = Fabric(0, 16, rails=4, bad=0, unlucky=0, noise=0)
    fabric.bad["n3", "rail2"] = 0.5
    measurements, rounds = fabric.sweep()
    assert {m.rail for m in measurements[rounds[0] :]} == {"rail2"}


def test_the_plan_does_not_depend_on_order():
    fabric = Fabric(0, 40, rails=2, bad=0.05)
    measurements, rounds = fabric.sweep()
    so_far = measurements[: rounds[4]]
    plan = next_round(fabric.nodes, fabric.rails, so_far, fabric.expected, 0)
    assert plan and plan == next_round(fabric.nodes[::-1], fabric.rails, so_far[::-1], fabric.expected, 0)


@pytest.mark.parametrize("nodes", range(3, 21))
def test_a_small_cluster_is_tested_until_its_bad_node_stands_out(nodes):
    fabric = Fabric(nodes, nodes, rails=1, bad=1 / nodes, unlucky=0, noise=0.01)
    result = swept(fabric)
    assert ends(result.suspects if nodes < 7 else result.blamed) == fabric.bad.keys()
    assert len(result.proven) == nodes - 1


@pytest.mark.parametrize("seed", SEEDS)
def test_many_bad_nodes_are_not_mistaken_for_a_slow_rail(seed):
    fabric = Fabric(seed, 16, rails=1, bad=6 / 16, unlucky=0.1)
    assert ends(swept(fabric).blamed) == fabric.bad.keys()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_node_whose_runs_all_fail_is_blamed(seed):
    fabric = Fabric(seed, 20, rails=2, bad=0, unlucky=0.2)
    fabric.bad["n7", "rail1"] = 0
    assert ends(swept(fabric).blamed) == {("n7", "rail1")}


@pytest.mark.parametrize(("nodes", "size"), [(16, 4), (32, 8), (200, 16)])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_slow_leaf_is_not_blamed_wherever_the_sweep_is_cut_short(seed, nodes, size):
    fabric = Fabric(seed, nodes, rails=1, bad=1 / nodes)
    fabric.slow_leaf(fabric.random.sample(fabric.nodes, size))
    measurements, rounds = fabric.sweep()
    for count in rounds:
        assert ends(assess(measurements[:count], fabric.expected).blamed) <= fabric.bad.keys()


def test_a_rail_that_is_slow_everywhere_is_soon_left_alone():
    fabric = Fabric(0, 40, rails=2, bad=0, unlucky=0, noise=0)
    fabric.slow_spine(leaf_size=1)
    measurements, rounds = fabric.sweep()
    result = assess(measurements, fabric.expected)
    assert len(rounds) <= 5
    assert (result.blamed, [rail.rail for rail in result.slow_rails]) == ([], ["rail0"])


@pytest.mark.parametrize("scenario", ["plain", "leaf", "spine"])
def test_one_night_of_the_benchmark(scenario):
    assert misses(scenario, [night(scenario, 0)]) == []


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.integers(0, 999),
    st.integers(2, 14),
    st.sampled_from([0, 0.1, 0.5, 1]),
    st.sampled_from([0, 0.2, 0.6]),
    st.sampled_from([1, 3, 14]),
    st.booleans(),
)
def test_any_sweep_ends_and_uses_only_the_nodes_at_hand(seed, nodes, bad, unlucky, leaf_size, marked):
    fabric = Fabric(seed, nodes, rails=2, bad=bad, unlucky=unlucky)
    fabric.slow_spine(leaf_size=leaf_size)
    measurements = []
    while True:
        at_hand = [node for node in fabric.nodes if fabric.random.random() < 0.9]
        pairings = next_round(at_hand, fabric.rails, measurements, fabric.expected if marked else None, seed)
        if not pairings:
            break
        assert {node for pairing in pairings for node in pairing[:2]} <= set(at_hand)
        measurements += fabric.run(pairings)
        assert max(Counter((frozenset(m[:2]), m.rail) for m in measurements).values()) == 1
    assert all(any(node in m[:2] for m in measurements) for node in at_hand) or len(at_hand) < 2
