"""gate fabric on the dumps of real fabrics. What they hold was counted apart from the gate."""

import json

import pytest

from tests.fabric import judging
from tests.lab.cabling import read_dump
from tests.lab.captures import capture
from tests.lab.subject import gate


def dump(name):
    return capture(f"fabric/ibnetdiscover/{name}")


def judged(name, *flags):
    run = gate("fabric", dump(name), "--json", *flags)
    assert run.code == 1, run.err
    document = json.loads(run.out)
    found = {}
    for finding in document["findings"]:
        found.setdefault(finding["check"], []).append(finding)
    return document["design"], found


def test_a_crossed_node_an_absent_leaf_and_twelve_short_leaves():
    design, found = judged("topograph-example.out")
    assert (design["nodes"], design["leaves"], design["rail_optimised"]) == (119, 31, True)
    assert list(found) == ["fabric.crossed", "fabric.rail", "fabric.uplinks"]
    (crossed,), (absent,) = found["fabric.crossed"], found["fabric.rail"]
    assert (crossed["node"], crossed["port"]) == ("b08-p1-dgx-08-c01", 1)
    assert crossed["action"] == (
        "Swap the cables at B09-P1-IBLEAF-04-08 port 1/1/1 (number 1) and B09-P1-IBLEAF-03-08 port 1/1/1 (number 1)"
    )
    assert "A09-P1-IBLEAF-03-01" in absent["observed"]
    assert [node[:14] for node in absent["nodes"]] == ["a05-p1-dgx-01-"] * 10
    assert len(found["fabric.uplinks"]) == 12
    assert sum(len(leaf["places"]) for leaf in found["fabric.uplinks"]) == 26


def test_selene_has_thirteen_short_leaves_and_no_bad_rail():
    design, found = judged("selene.compute.txt")
    assert (design["nodes"], design["rails"]) == (458, 3664)
    assert list(found) == ["fabric.uplinks"]
    leaves = "01-01 03-06 04-04 05-07 06-07 10-02 13-07 14-04 14-07 18-04 23-06 27-04 28-08"
    assert [(leaf["switch"], leaf["observed"]) for leaf in found["fabric.uplinks"]] == [
        (f"MF0;LG{leaf}:MQM8700/U1", "19 uplinks") for leaf in leaves.split()
    ]


@pytest.mark.parametrize(
    ("name", "leaves", "nodes"),
    [
        ("topograph-example.out", ["IBLEAF-03-04", "IBLEAF-04-04"], 17),
        ("selene.compute.txt", [f"LG02-0{leaf}" for leaf in range(1, 6)], 19),
    ],
)
def test_half_of_a_racks_leaves_or_more_are_each_named_absent(name, leaves, nodes):
    fabric = read_dump(dump(name).read_text())
    for id, device in fabric.devices.items():
        if any(leaf in device.description for leaf in leaves):
            fabric.switch_off(id)
    findings = judging.judged(fabric).findings
    for leaf in leaves:
        assert [len(each.nodes) for each in findings if leaf in each.observed] == [nodes]


@pytest.mark.parametrize("rails", [(0, 1), (4, 5)])
def test_three_nodes_with_half_of_their_rails_are_named_and_no_management_host(rails):
    fabric = read_dump(dump("topograph-example.out").read_text())
    nodes = ["a07-p1-dgx-03-c01", "a08-p1-dgx-04-c01", "b05-p1-dgx-05-c01"]
    pulled = {f"{node} {name}" for node in nodes for r in rails for name in (f"mlx5_{r}", f"HCA-{r + 1}")}
    for id, device in fabric.devices.items():
        if device.description.strip() in pulled:
            fabric.switch_off(id)
    findings = judging.judged(fabric).findings
    assert [each.node for each in findings if each.check == "fabric.rail" and each.node] == nodes


def test_slower_storage_beside_faster_nodes_is_no_fault():
    assert list(judged("selene.storage.txt")[1]) == ["fabric.uplinks"]


def test_nothing_is_crossed_where_a_node_has_one_leaf_and_the_plan_differs_as_ufm_says():
    plans = [capture(f"fabric/ufm/switch_to_{name}.ndt") for name in ("host_topo1", "switch_topo2")]
    design, found = judged("ufm-ndt-director.txt", "--plan", plans[0], "--plan", plans[1])
    assert (design["nodes"], design["rail_optimised"]) == (278, False)
    assert {check: len(each) for check, each in found.items()} == {
        "fabric.rail": 3,
        "fabric.uplinks": 5,
        "fabric.plan": 3,
    }
    absent, *miswired = found["fabric.plan"]
    assert "SAT11-0102-0903-05IB0 is absent" in absent["observed"]
    assert [(each["node"], each["port"]) for each in miswired] == [
        ("SAT111090201019", 15),
        ("SAT111090201019", 16),
    ]
