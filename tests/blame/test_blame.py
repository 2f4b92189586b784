"""Verdicts on tables of figures. Simulated fabrics are stand-ins; the capture is of a real cluster."""

from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.blame import Measurement, assess
from gate.blame.marks import Marks, pair_figures
from gate.blame.odds import Tally, chance
from gate.probes import nccl_tests
from tests.lab.captures import unpack
from tests.lab.fabric import Fabric

SEEDS = range(5)


def table(nodes, figure, rail=None):
    return [Measurement(f"n{a}", f"n{b}", rail, figure(a, b)) for a, b in combinations(range(nodes), 2)]


def with_slow(*slow, value=50):
    return lambda a, b: value if a in slow or b in slow else 100


def in_leaves(size):
    return lambda a, b: 100 if a // size == b // size else 60


def names(accusations):
    return [accusation.node for accusation in accusations]


def ends(accusations):
    return {(node, rail) for node, rail, _ in accusations}


def test_the_odds_are_fishers():
    # 3 or 4 of the 4 slow results fall on the node's 4 pairs in 4 * 4 + 1 of the 70 ways.
    assert chance(Tally(3, 4), Tally(1, 4)) == pytest.approx(17 / 70)
    assert chance(Tally(1, 4), Tally(3, 4)) == 1


def test_no_measurements_give_no_verdicts():
    assert not any(assess([]))


def test_one_slow_pair_does_not_say_which_end():
    result = assess([Measurement("x", "y", "r", 50)], {"r": 90})
    assert (names(result.blamed), names(result.suspects)) == ([], ["x", "y"])


@pytest.mark.parametrize("value", [50, None])
@pytest.mark.parametrize("nodes", range(3, 21))
def test_a_slow_node_is_suspect_under_seven_nodes_and_blamed_from_there(nodes, value):
    result = assess(table(nodes, with_slow(1, value=value)))
    assert (names(result.blamed), names(result.suspects)) == (([], ["n1"]) if nodes < 7 else (["n1"], []))
    assert len(result.proven) == nodes - 1
    assert not result.groups and not result.slow_rails


def test_two_slow_nodes_of_four_are_suspects_and_not_a_slow_rail():
    result = assess(table(4, with_slow(0, 1)), {None: 90})
    assert (names(result.suspects), result.slow_rails) == (["n0", "n1"], [])


def test_the_verdict_gives_its_counts():
    (accusation,) = assess(table(8, with_slow(3), "r"), {"r": 90}).blamed
    assert accusation == ("n3", "r", "under 90 or failed with 7 of 7 partners, against 0 of 21 other pairs")


def test_repeats_of_a_pair_are_not_more_partners():
    assert not assess(table(5, with_slow(1)) * 20).blamed


def test_a_node_that_only_sends_slowly_is_blamed():
    back = [Measurement(b, a, rail, value) for a, b, rail, value in table(10, with_slow(9))]
    assert names(assess(table(10, with_slow()) + back).blamed) == ["n9"]


def test_a_failed_run_is_forgiven_if_its_repeat_passes():
    assert len(assess(table(10, with_slow(1, value=None)) + table(10, with_slow())).proven) == 10


@pytest.mark.parametrize("nodes", [2, 3, 5, 7, 10, 20, 60])
def test_a_fifth_of_pairs_slow_blames_nobody(nodes):
    for seed in SEEDS:
        assert not assess(Fabric(seed, nodes, rails=2, bad=0, unlucky=0.2).all_pairs()).blamed


@pytest.mark.parametrize("seed", SEEDS)
def test_a_bad_node_with_a_few_good_results_is_blamed(seed):
    fabric = Fabric(seed, 24, rails=1, bad=0, unlucky=0.2)
    fabric.bad["n0", "rail0"] = 0.6
    runs = [
        m._replace(value=1) if m.a == "n0" and m.b in ("n5", "n9", "n17") else m for m in fabric.all_pairs()
    ]
    assert names(assess(runs).blamed) == ["n0"]


def test_many_bad_nodes_do_not_hide_each_other():
    assert names(assess(table(20, with_slow(*range(8)))).blamed) == [f"n{n}" for n in range(8)]


def test_when_most_nodes_are_slow_it_is_the_rail():
    result = assess(table(30, with_slow(*range(18))), {None: 90})
    assert not result.blamed and len(result.slow_rails) == 1


@pytest.mark.parametrize("seed", SEEDS)
def test_a_sparse_table_blames_only_with_enough_partners(seed):
    fabric = Fabric(seed, 200, rails=1, bad=0.015, unlucky=0.2)
    few = assess(fabric.random_rounds(4))
    assert not few.blamed and ends(few.suspects) >= fabric.bad.keys()
    assert ends(assess(fabric.random_rounds(13)).blamed) == fabric.bad.keys()


def test_slow_neighbours_that_never_met_may_be_a_leaf():
    slow = range(10, 14)
    apart = [m for m in table(30, with_slow(*slow)) if not {int(m.a[1:]), int(m.b[1:])} <= set(slow)]
    result = assess(apart)
    assert not result.blamed and len(result.suspects) == 4
    assert len(assess(table(30, with_slow(*slow))).blamed) == 4


def test_scattered_slow_nodes_that_never_met_are_blamed_with_a_caution():
    slow = {"n3", "n13", "n23"}
    result = assess(m for m in table(30, with_slow(3, 13, 23)) if not {m.a, m.b} <= slow)
    assert set(names(result.blamed)) == slow
    assert all("shared switch" in accusation.why for accusation in result.blamed)


@pytest.mark.parametrize(("nodes", "size"), [(6, 3), (16, 8), (12, 4), (40, 8)])
def test_groups_are_reported_and_nobody_is_accused(nodes, size):
    result = assess(table(nodes, in_leaves(size)))
    leaves = [[f"n{n}" for n in range(start, start + size)] for start in range(0, nodes, size)]
    assert [group.nodes for group in result.groups] == leaves
    assert not result.blamed and not result.suspects


@pytest.mark.parametrize("size", [4, 8, 16])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_slow_leaf_among_unlucky_paths_blames_nobody(seed, size):
    fabric = Fabric(seed, 40, rails=1, bad=0)
    leaf = fabric.random.sample(fabric.nodes, size)
    fabric.slow_leaf(leaf)
    result = assess(fabric.all_pairs())
    assert not result.blamed
    assert any(set(group.nodes) <= set(leaf) for group in result.groups)


def test_a_bad_node_is_found_within_a_group():
    result = assess(table(24, lambda a, b: min(in_leaves(8)(a, b), with_slow(2, value=45)(a, b))))
    assert (names(result.blamed), len(result.groups)) == (["n2"], 3)


def test_the_only_tested_node_of_a_leaf_is_not_blamed_for_the_spine():
    result = assess(table(25, in_leaves(8)))
    assert (names(result.blamed), names(result.suspects)) == ([], ["n24"])


def test_nodes_that_do_better_together_are_not_blamed():
    result = assess(table(20, lambda a, b: 80 if (a, b) == (3, 11) else with_slow(3, 11)(a, b)))
    assert (names(result.blamed), names(result.suspects)) == ([], ["n3", "n11"])


@pytest.mark.parametrize("expected", [None, {"r0": 90, "r1": 90, "r2": 90}])
@pytest.mark.parametrize("value", [50, None])
def test_a_rail_that_is_slow_everywhere_is_reported_and_proves_nobody(value, expected):
    result = assess(
        table(12, with_slow(), "r0") + table(12, lambda a, b: value, "r1") + table(12, with_slow(), "r2"),
        expected,
    )
    assert [rail.rail for rail in result.slow_rails] == ["r1"]
    assert not result.blamed and not result.suspects
    assert {rail for _, rail in result.proven} == {"r0", "r2"}


def test_a_hair_under_the_mark_is_no_fault_where_the_peers_are_a_hair_over():
    result = assess(table(12, lambda a, b: 359 if a == 0 else 362), {None: 360})
    assert (len(result.proven), result.slow_rails) == (12, [])


@pytest.mark.parametrize(("value", "verdict"), [(355, "suspects"), (340, "blamed")])
def test_blame_needs_a_clear_gap_to_the_pairs_that_pass(value, verdict):
    result = assess(table(12, lambda a, b: value if a == 0 else 385), {None: 360})
    assert (names(getattr(result, verdict)), len(result.proven)) == (["n0"], 11)


def test_a_fleet_that_straddles_its_mark_blames_nobody():
    assert not assess(table(20, with_slow(*range(9), value=99.5)), {None: 99.8}).blamed
    assert not assess(table(20, with_slow(*range(11), value=99.5)), {None: 99.8}).blamed


@pytest.mark.parametrize(("nodes", "rounds"), [(512, 1), (512, 8), (2048, 1)])
def test_a_slow_spine_is_reported_though_few_pairs_lie_within_a_leaf(nodes, rounds):
    fabric = Fabric(0, nodes, rails=1, bad=0)
    fabric.uplink = 190 / 385
    fabric.slow_spine()
    result = assess(fabric.random_rounds(rounds))
    assert "check the links between the leaves" in result.slow_rails[0].why
    assert not result.blamed and len(result.proven) < nodes / 10


def test_a_few_faster_nodes_do_not_hide_a_slow_one():
    runs = table(40, lambda a, b: 60 if b == 39 else 200 if b < 4 else 100)
    assert names(assess(runs).blamed) == ["n39"]


@pytest.mark.parametrize("noise", [0.03, 0.15])
def test_the_tail_of_the_noise_is_no_second_level(noise):
    runs = Fabric(0, 512, rails=1, bad=0, unlucky=0, noise=noise).random_rounds(4)
    assert not Marks(pair_figures(runs), {}).fast_few["rail0"]


def test_a_dead_node_is_found_on_a_slow_rail():
    result = assess(table(12, lambda a, b: None if a == 0 else 60), {None: 90})
    assert (names(result.blamed), len(result.slow_rails)) == (["n0"], 1)


def test_one_pair_is_compared_with_its_sibling_rails():
    result = assess(
        Measurement("x", "y", rail, value) for rail, value in [("r0", 100), ("r1", 50), ("r2", 99)]
    )
    assert ends(result.suspects) == {("x", "r1"), ("y", "r1")}


@pytest.mark.parametrize("rails", [("G1",), ("G2",), ("G4",), ("G8",), ("G1", "G2", "G4", "G8")])
def test_a_real_uniform_cluster_blames_nobody(tmp_path, rails):
    runs = []
    for log in unpack("nccl-tests/pairwise-10node-uniform.tar.gz", tmp_path).glob("*.log"):
        _, _, gpus, a, b = log.stem.split("_")
        if gpus in rails:
            runs.append(Measurement(a, b, gpus, nccl_tests.parse(log.read_text()).mean_bus_bandwidth))
    assert len(runs) == 45 * len(rails)
    result = assess(runs)
    assert not result.blamed and not result.suspects and not result.groups
    victim = runs[0].a
    halved = [m._replace(value=m.value / 2) if victim in (m.a, m.b) else m for m in runs]
    assert ends(assess(halved).blamed) == {(victim, rail) for rail in rails}


@st.composite
def tables(draw):
    """Nodes with their own speed and leaf, and any figure now and then."""
    random = draw(st.randoms(use_true_random=True))
    nodes = draw(
        st.lists(st.tuples(st.sampled_from([100, 100, 100, 70, 20, 0]), st.integers(0, 2)), max_size=16)
    )
    uplink, odd, present = (draw(st.sampled_from(c)) for c in ([100, 60], [0, 0.2, 1], [0.3, 1]))

    def figure(a, b):
        if random.random() < odd:
            return random.choice([None, random.randrange(120)])
        return min(nodes[a][0], nodes[b][0], 100 if nodes[a][1] == nodes[b][1] else uplink)

    return [m for rail in "xy" for m in table(len(nodes), figure, rail) if random.random() < present]


def verdicts(result):
    return ends(result.blamed), ends(result.suspects), result.proven, result.undecided


@settings(max_examples=150, deadline=None, derandomize=True)
@given(tables(), st.sampled_from([2**-20, 2**30]), st.randoms(use_true_random=True))
def test_each_end_has_one_verdict_whatever_the_unit_and_order(runs, unit, random):
    result = assess(runs)
    measured = sorted({(node, m.rail) for m in runs for node in (m.a, m.b)})
    assert sorted(end for kind in verdicts(result) for end in kind) == measured
    for node, rail, _ in result.blamed:
        assert sum(node in (m.a, m.b) and m.rail == rail for m in runs) >= 6
    other = [Measurement(b, a, rail, value and value * unit) for a, b, rail, value in runs]
    random.shuffle(other)
    assert verdicts(assess(other)) == verdicts(result)
