"""gate-sweep scale on the fake testbed, with the stand-in for nccl-tests."""

import time

import pytest

from gate.cli.scale import _status, scale_lines
from gate.store.fleet import cables, open_database
from gate.sweep import scale
from tests.lab import faults
from tests.lab.hooked import OTHER_RAIL
from tests.lab.standins import PATHS
from tests.lab.testbed import FakeCluster


@pytest.fixture
def lab(tmp_path, monkeypatch):
    lab = FakeCluster(tmp_path, monkeypatch)
    lab.install(*PATHS)
    return lab


def search(lab, nodes=None, reservation=None):
    with lab.testbed("scale") as testbed:
        document = scale.run_scale(testbed, lab.setup.load(), nodes or lab.nodes, reservation)
    assert not [name for name in lab.leftovers() if name.startswith("gate-")]
    return document, "\n".join(scale_lines(document))


def test_a_slow_rail_of_one_node_makes_it_a_suspect_and_drains_nobody(lab):
    lab.behave("n3", devices={"mlx5_1": {"gbps": 200}})
    document, text = search(lab)
    assert (document["first_slow"], document["blamed"]) == (2, ["n3"])
    assert [size["nodes"] for size in document["sizes"]] == [2, 3]
    assert "n3 is slow on rail 1 with every partner" in text
    assert "NCCL_IB_HCA==mlx5_1:1 " in document["losses"][0]["srun"]
    assert lab.drained() == {}
    assert lab.query("SELECT node, result FROM outcomes") == [{"node": "n3", "result": "suspect"}]


def test_a_slow_leaf_of_the_map_is_named_and_its_nodes_are_not_blamed(lab):
    with open_database(str(lab.database), write=True) as database:
        for port, node in enumerate(lab.nodes):
            ends = {r: cables.Cable(f"0x{port // 2}{r}", f"leaf{port // 2}-r{r}", 1, port) for r in "01"}
            cables.note(database, node, ends, time.time())
    for node in ("n3", "n4"):
        lab.behave(node, devices={"mlx5_0": {"gbps": 200}})
    document, text = search(lab)
    assert (document["blamed"], document["leaves"]) == ([], "map")
    assert "slow on rail 0 through leaf1-r0, the leaf of n[3-4]" in text


def test_rails_that_are_poor_only_together_are_probed(lab):
    lab.reserve("burn-in", "n[1-2]")
    for node in lab.nodes:
        lab.behave(node, crossing_gbps=300)
    document, text = search(lab, ["n1", "n2"], "burn-in")
    [loss] = document["losses"]
    assert [probe["busbw"] for probe in loss["probes"]] == [97.5, 37.5, 37.5]
    assert "good alone and poor together" in text
    assert "NCCL_CROSS_NIC=0: 97.5 GB/s" in text
    assert "no fix" in text
    assert "--reservation=burn-in" in loss["srun"]


def test_an_all_clear_says_what_it_left_out(lab):
    lab.reserve("other", "n4")
    lab.drain("n3", "new node")
    lab.behave("n2", devices={"mlx5_1": {"fault": "socket"}, "mlx5_0": {"gbps": 780}}, gbps=780)
    document, text = search(lab)
    assert (document["first_slow"], document["losses"], document["stopped"]) == (None, [], None)
    assert "untested  n4: " in text
    assert "n2: no traffic went over mlx5_1:1" in text
    assert "holds up to 3 nodes (n[1-3] on rails 0, 1; 4 rounds)" in text
    assert lab.drained() == {"n3": "new node"}
    assert _status(document) == 2


def test_a_second_profile_is_no_all_clear(lab):
    learnt = lab.fleet.profile
    other = learnt.replace("n[1-4]", "n[3-4]").replace("gpu2", "new")
    lab.fleet.profile = learnt.replace("n[1-4]", "n[1-2]") + other
    lab.configure()
    document, text = search(lab)
    assert (document["tested"], document["losses"], _status(document)) == (["n1", "n2"], [], 2)
    assert "n[3-4]: its profile new cannot be compared with gpu2" in text


@pytest.mark.parametrize("fault", [faults.port_down, faults.remove])
def test_a_rail_that_no_node_can_use_is_no_all_clear(lab, fault):
    for node in ("n1", "n2"):
        fault(lab.tree(node), OTHER_RAIL)
    document, text = search(lab, ["n1", "n2"])
    assert (document["untested_rails"], document["losses"], _status(document)) == (["1"], [], 2)
    assert "(n[1-2] on rail 0; 1 round)" in text


def test_a_node_that_crashes_in_the_only_pair_of_three_is_blamed(lab):
    lab.drain("n1", "new node")
    lab.behave("n1", fault="crash")
    document, text = search(lab, ["n1", "n2", "n3"])
    assert (document["blamed"], document["stopped"], _status(document)) == (["n1"], None, 1)
    assert "first in a patrol once it is resumed: n1" in text


@pytest.mark.parametrize(
    ("cause", "words"), [("absent", "all_reduce_perf is not installed"), ("crash", "ran on no pair")]
)
def test_a_tool_that_runs_nowhere_is_no_finding(lab, cause, words):
    if cause == "absent":
        lab.install()
    for node in lab.nodes:
        lab.behave(node, fault="crash")
    document, text = search(lab)
    assert document["stopped"]
    assert (document["sizes"], document["losses"]) == ([], [])
    assert words in text + document["stopped"]
