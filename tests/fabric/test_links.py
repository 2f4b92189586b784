"""Uplinks, widths and speeds, and switches with planes."""

import pytest

from gate.fabric.ibnetdiscover import parse_dump
from tests.fabric.judging import found, judged
from tests.lab.cabling import Cabling, fat_tree


def without(fabric, *ports):
    for leaf, port in ports:
        fabric.pull((fabric.named(leaf), port))
    return fabric


def test_a_short_leaf_is_one_finding_with_its_ports_and_their_spines():
    (finding,) = judged(without(fat_tree(), ("leaf-u1-r2", 33), ("leaf-u1-r2", 35))).findings
    assert finding.line() == "fabric.uplinks leaf-u1-r2: 2 uplinks, expected 4, as its siblings have"
    assert finding.action == "Reseat or replace the cable at port 33 (to spine0) and port 35 (to spine2)"


@pytest.mark.parametrize(
    ("shape", "short"), [({"nodes": 8, "rails": 2}, 1), ({"nodes": 8}, 2), ({}, 5), ({"nodes": 32}, 4)]
)
def test_leaves_are_short_even_where_half_or_most_of_them_are(shape, short):
    ports = [(f"leaf-u{at // 4}-r{at % 4}", 33 + at % 4) for at in range(short)]
    assert found(without(fat_tree(**shape), *ports)) == [
        ("uplinks", f"{leaf}:{port}") for leaf, port in ports
    ]


def test_a_unit_that_is_built_with_fewer_uplinks_is_not_short():
    ports = [(f"leaf-u2-r{rail}", port) for rail in range(4) for port in (35, 36)]
    assert found(without(fat_tree(24), *ports)) == []


def test_a_leaf_with_a_spare_uplink_accuses_no_other():
    fabric = fat_tree()
    fabric.connect((fabric.named("leaf-u0-r0"), 40), (fabric.named("spine0"), 40))
    assert found(fabric) == []


def test_a_spine_that_all_leaves_lack_shows_against_an_earlier_map():
    fabric = fat_tree(8)
    earlier = parse_dump(fabric.text())
    fabric.switch_off(fabric.named("spine1"))
    assert found(fabric) == []
    assert found(fabric, earlier=earlier) == [("uplinks", f"leaf-u0-r{rail}:34") for rail in range(4)]


@pytest.mark.parametrize("rate", ["2xHDR", "4xEDR"])
@pytest.mark.parametrize(
    ("shape", "ports"), [({}, [34]), ({}, [33, 34, 35, 36]), ({"rails": 2, "spines": 2}, [33])]
)
def test_a_slow_uplink_is_named_at_both_ends(rate, shape, ports):
    fabric = fat_tree(8, **shape)
    for port in ports:
        fabric.set_rate((fabric.named("leaf-u0-r1"), port), rate)
    assert found(fabric) == [("link", f"leaf-u0-r1:{port}", f"spine{port - 33}:2") for port in ports]
    assert {(each.observed, each.expected) for each in judged(fabric).findings} == {(rate, "4xHDR")}


@pytest.mark.parametrize(("nodes", "rails"), [([2], [1]), ([2], [0, 1, 2, 3]), (range(1, 9), [1])])
def test_slow_rails_are_named_be_it_all_of_a_node_or_of_a_leaf(nodes, rails):
    fabric, slow = fat_tree(24), [(node, rail) for node in nodes for rail in rails]
    for node, rail in slow:
        fabric.set_rate(fabric.end_of(f"gpu00{node} mlx5_{rail}"), "2xHDR")
    assert found(fabric) == [("link", f"gpu00{node}", f"leaf-u0-r{rail}:{node}") for node, rail in slow]


@pytest.mark.parametrize("older", ["spine0", "leaf-u2"])
def test_older_switches_and_their_nodes_are_not_slow(older):
    fabric = fat_tree(24)
    for end in list(fabric.far):
        if older in fabric.devices[end[0]].description:
            fabric.set_rate(end, "4xEDR")
    assert found(fabric) == []


def with_planes():
    """Quantum-X800: each box is four chips, and each cable four 1x links."""
    boxes, fabric = fat_tree(8), Cabling()
    parts = {}
    for name, device in boxes.devices.items():
        if name[0] == "S":
            chips = (device.description.replace("MQM8700/U1", f"Q3400_RA/U{plane}") for plane in range(1, 5))
            parts[name] = [fabric.switch(chip, 149) for chip in chips]
        else:
            fabric.devices[name.replace("0002", "0003")] = device._replace(ports=4)
    for a, b in boxes.far.items():
        for plane in range(4) if a < b else ():
            near = (parts[a[0]][plane], a[1]) if a[0] in parts else (a[0].replace("0002", "0003"), plane + 1)
            fabric.connect(near, (parts[b[0]][plane], b[1]), "1xXDR")
    return fabric


def test_four_planes_are_one_cable():
    fabric = with_planes()
    design, findings, unknown = judged(fabric)
    assert (len(design.leaves), len(design.nodes["gpu001"]), findings, unknown) == (4, 4, [], [])
    for plane in range(1, 5):
        fabric.rotate(*((fabric.named(f"MF0;leaf-u0-r{rail}:Q3400_RA/U{plane}"), 3) for rail in (0, 1)))
        fabric.pull((fabric.named(f"MF0;leaf-u0-r2:Q3400_RA/U{plane}"), 34))
    fabric.pull((fabric.named("MF0;leaf-u0-r3:Q3400_RA/U2"), 6))
    assert [(each.line().partition(":")[0], each.place.label) for each in judged(fabric).findings] == [
        ("fabric.crossed gpu003", "sw2p1"),
        ("fabric.uplinks leaf-u0-r2", "sw17p2"),
        ("fabric.link gpu006", "sw3p2"),
    ]
