"""The search of gate-sweep scale, on the model. tests/bench/scale.py runs these cases on many seeds."""

import math

import pytest

from gate.blame.scale.wording import explain
from tests.bench.scale import CASES, attempt
from tests.lab.scale_model import Fabric

QUICK = [
    "healthy",
    "one node, a rail 50 % slow",
    "one node, all rails hung",
    "three nodes 30 % slow",
    "a leaf 50 % slow",
    "a leaf's uplinks 30 % slow",
    "a leaf, Slurm's topology",
    "uplinks of a leaf of 19, no map",
    "a leaf's uplinks and a node",
    "a node that hangs from 64 nodes on",
    "the spine 50 % slow",
    "one node, uplinks for half the nodes",
    *(name for name in CASES if name[0].isdigit()),
]


def only_loss(fabric, known="map"):
    search = fabric.search(known)
    [loss] = search.losses
    return loss, explain(loss, search.layout)[0]


@pytest.mark.parametrize("name", QUICK)
def test_a_planted_fault_is_found_in_time_and_nobody_else_is_blamed(name):
    for seed in (1, 2):
        right, _, rounds = attempt(CASES[name], seed)
        assert right
        assert rounds <= (CASES[name].rounds or math.inf)


@pytest.mark.parametrize("count", range(3, 18))
def test_any_one_of_any_number_of_nodes_is_found_with_its_rail(count):
    for node in {1, count // 2, count}:
        fabric = Fabric(count, rail_count=8)
        fabric.slow([f"n{node}"], 0.4, rail="5")
        loss, _ = only_loss(fabric, "none")
        assert (loss.follows, loss.size, loss.nodes, loss.rails) == ("node", 2, (f"n{node}",), ("5",))


def test_the_fall_from_two_nodes_to_four_is_no_loss():
    search = Fabric(8, noise=0).search()
    assert [round(size.groups[0].busbw) for size in search.sizes] == [470, 372, 371]
    assert search.losses == []


def test_a_node_that_is_slow_only_in_large_groups_is_not_called_slow_with_every_partner():
    fabric = Fabric(64, leaf_size=8)
    fabric.slow(["n7"], 0.5, from_size=16)
    assert only_loss(fabric)[1] == "n7 is slow in groups of 16 nodes, and good in small ones"


def test_a_loss_that_two_nodes_hide_is_shown_by_a_pair_on_its_rail():
    fabric = Fabric(16)
    fabric.slow(["n7"], 0.7, rail="2")
    loss, _ = only_loss(fabric)
    assert (loss.size, len(loss.shown_by.run.nodes), loss.shown_by.run.rail) == (4, 2, "2")


@pytest.mark.parametrize(
    ("known", "words"),
    [
        ("map", "slow on rail 3 through leaf2-3, the leaf of n[17-24]"),
        ("slurm", "slow on rail 3 through leaf2, the leaf of n[17-24]"),
        ("none", "without a map or Slurm's topology, a switch that they share cannot be told from the nodes"),
    ],
)
def test_a_leaf_is_named_as_far_as_the_cables_are_known(known, words):
    fabric = Fabric(64, leaf_size=8)
    fabric.slow_uplinks({2}, 0.5, rail="3")
    loss, why = only_loss(fabric, known)
    assert (loss.size, list(loss.nodes)) == (16, fabric.members(2))
    assert words in why
    assert len(loss.shown_by.run.nodes) == 2
    assert fabric.true_figure(loss.shown_by.run) == pytest.approx(loss.expected / 2, rel=0.1)


def test_two_slow_nodes_do_not_make_their_leaf_slow():
    fabric = Fabric(32, leaf_size=8)
    fabric.slow(["n9", "n10"], 0.5)
    assert [(loss.follows, loss.nodes) for loss in fabric.search().losses] == [
        ("node", ("n9",)),
        ("node", ("n10",)),
    ]


def test_a_rail_that_is_slow_everywhere_blames_no_node():
    fabric = Fabric(16)
    fabric.slow(fabric.nodes, 0.5, rail="6")
    loss, _ = only_loss(fabric)
    assert (loss.follows, loss.rails, loss.nodes) == ("rail", ("6",), ())


@pytest.mark.parametrize("share", [0.6, 0])
def test_a_loss_of_the_size_itself_is_narrowed_to_the_node(share):
    fabric = Fabric(64)
    fabric.slow(fabric.nodes, share, from_size=21)
    loss, why = only_loss(fabric)
    assert (loss.follows, loss.size, len(loss.shown_by.run.nodes)) == ("size", 32, 21)
    assert "from 21 nodes on" in why


def test_rails_that_are_poor_only_together_get_the_probes():
    loss, _ = only_loss(Fabric(16, together={None: 0.5, "NCCL_IB_MERGE_NICS=0": 1}))
    helping = [probe.run.variables[0] for probe in loss.probes if probe.busbw > 1.5 * loss.shown_by.busbw]
    assert (loss.together, len(loss.probes), helping) == (True, 3, ["NCCL_IB_MERGE_NICS=0"])


def test_a_group_that_is_slow_by_its_route_blames_no_node():
    fabric = Fabric(16)
    fabric.faults.append(lambda group, rail: 0.4 if set(group) == {"n5", "n6"} else 1)
    loss, _ = only_loss(fabric)
    assert (loss.follows, loss.nodes) == ("route", ("n5", "n6"))


def test_one_slow_run_is_no_loss():
    fabric, runs = Fabric(16, rail_count=1), iter([0.4])
    fabric.faults.append(lambda group, rail: next(runs, 1))
    search = fabric.search()
    assert (search.losses, [size.slow for size in search.sizes]) == ([], [[]] * 4)


def test_a_slight_dip_costs_no_round_unless_it_stays():
    fabric = Fabric(32, noise=0)
    fabric.faults.append(lambda group, rail: 0.85 if len(group) == 4 and "n9" in group else 1)
    search = fabric.search()
    assert (search.rounds.count, [size.slow for size in search.sizes]) == (5, [[]] * 5)
    fabric.slow(["n9"], 0.85)
    search = fabric.search()
    assert [size.nodes for size in search.sizes if size.slow] == [4, 8]
    assert [loss.nodes for loss in search.losses] == [("n9",)]
