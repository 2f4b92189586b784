"""gate fabric on the dumps of real fabrics. What they hold was counted apart from the gate."""

import json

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
