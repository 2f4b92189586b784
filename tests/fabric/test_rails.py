"""Learning the design, crossed rails, missing rails and absent leaves."""

import pytest

from gate.fabric.ibnetdiscover import parse_dump
from gate.fabric.judge import judge
from tests.fabric.judging import found, judged
from tests.lab.cabling import fat_tree
from tests.lab.planted import score

FACTORY_NAME = "MT4129 ConnectX7   Mellanox Technologies"


def swap(fabric, *adapters):
    fabric.rotate(*map(fabric.end_of, adapters))
    return fabric


def pull(fabric, *adapters):
    for adapter in adapters:
        fabric.pull(fabric.end_of(adapter))
    return fabric


def two_to_a_leaf(rail):
    return rail // 2


def one_leaf(rail):
    return 0


@pytest.mark.parametrize(
    ("shape", "rail_optimised"),
    [
        ({}, True),
        ({"nodes": 9}, True),
        ({"rails": 8, "leaf_of": two_to_a_leaf}, True),
        ({"rails": 8, "per_leaf": 4, "leaf_of": one_leaf}, False),
        ({"rails": 1}, False),
    ],
)
def test_a_sound_fabric_has_no_finding(shape, rail_optimised):
    design, findings, unknown = judged(fat_tree(**shape))
    assert (design.rail_optimised, findings, unknown) == (rail_optimised, [], [])


def test_a_swapped_pair_is_one_finding_with_the_labels_on_the_switch():
    (finding,) = judged(swap(fat_tree(ports=65), "gpu003 mlx5_1", "gpu003 mlx5_2")).findings
    assert (finding.check, finding.node) == ("fabric.crossed", "gpu003")
    assert finding.action == (
        "Swap the cables at leaf-u0-r2 port 1/2/1 (number 3) and leaf-u0-r1 port 1/2/1 (number 3)"
    )


def test_cables_swapped_between_nodes_name_both():
    assert found(swap(fat_tree(), "gpu002 mlx5_0", "gpu009 mlx5_1")) == [
        ("crossed", "gpu002", "leaf-u1-r1:1", "leaf-u0-r0:2"),
        ("crossed", "gpu009", "leaf-u0-r0:2", "leaf-u1-r1:1"),
    ]


@pytest.mark.parametrize(("swapped", "accused"), [(3, 3), (4, 0)])
def test_a_majority_decides_and_a_tie_is_unknown(swapped, accused):
    fabric = fat_tree()
    for node in range(1, swapped + 1):
        swap(fabric, f"gpu00{node} mlx5_1", f"gpu00{node} mlx5_2")
    _, findings, unknown = judged(fabric)
    assert [finding.node for finding in findings] == [f"gpu00{node + 1}" for node in range(accused)]
    assert bool(unknown) == (not accused)


def test_too_many_crossed_cables_to_call_the_design_rail_optimised_are_unknown():
    fabric = fat_tree(rails=2)
    for node in (1, 2, 3, 9, 10):
        swap(fabric, f"gpu{node:03} mlx5_0", f"gpu{node:03} mlx5_1")
    _, findings, (unknown,) = judged(fabric)
    assert findings == [] and unknown.why.startswith("gpu[001-016]: they look rail-optimised")


def test_two_rails_of_one_leaf_cannot_be_crossed():
    fabric = swap(fat_tree(rails=8, leaf_of=two_to_a_leaf), "gpu002 mlx5_0", "gpu002 mlx5_1")
    swap(fabric, "gpu003 mlx5_0", "gpu003 mlx5_2")
    assert found(fabric) == [("crossed", "gpu003", "leaf-u0-r1:5", "leaf-u0-r0:5")]


def test_nothing_is_crossed_where_the_design_has_no_rail_order():
    fabric = swap(fat_tree(rails=8, per_leaf=4, leaf_of=one_leaf), "gpu002 mlx5_0", "gpu009 mlx5_1")
    assert found(fabric) == []
    assert not judged(fabric).design.rail_optimised


def test_both_spellings_are_one_rail():
    fabric = fat_tree()
    for rail in range(4):
        fabric.describe(fabric.named(f"gpu002 mlx5_{rail}"), f"gpu002 HCA-{rail + 1} ")
    assert judged(fabric)[1:] == ([], [])
    swap(fabric, "gpu002 HCA-1 ", "gpu002 HCA-2 ")
    assert found(fabric) == [("crossed", "gpu002", "leaf-u0-r1:2", "leaf-u0-r0:2")]


def test_devices_that_are_numbered_anew_are_unknown_and_not_crossed():
    fabric = fat_tree()
    for rail in (3, 2, 1, 0):
        fabric.describe(fabric.named(f"gpu002 mlx5_{rail}"), f"gpu002 mlx5_{rail + 2}")
    _, findings, (unknown,) = judged(fabric)
    assert findings == [] and unknown.why.startswith("gpu002: the devices have other names")


def test_a_swap_and_a_pulled_cable_are_not_taken_for_other_names():
    fabric = pull(swap(fat_tree(), "gpu002 mlx5_0", "gpu002 mlx5_1"), "gpu002 mlx5_1")
    _, (crossed, lacking), unknown = judged(fabric)
    assert crossed.action == "Move the cable at leaf-u0-r1 port 2 to leaf-u0-r0 port 2"
    assert (lacking.rail, unknown) == ("mlx5_1", [])


def test_devices_that_move_up_for_a_lost_card_are_not_crossed():
    fabric = pull(fat_tree(), "gpu002 mlx5_0")
    for rail in (1, 2, 3):
        fabric.describe(fabric.named(f"gpu002 mlx5_{rail}"), f"gpu002 mlx5_{rail - 1}")
    assert found(fabric) == [("rail", "gpu002", "leaf-u0-r0:2")]


def test_storage_hosts_are_no_compute_nodes():
    fabric = fat_tree()
    for host in range(6):
        for rail in (0, 1):
            end = fabric.named(f"leaf-u0-r{(host + rail) % 2}"), 20 + host
            fabric.adapter(f"store{host} mlx5_{rail}", end, "4xEDR", model="0x1017")
    design, findings, _ = judged(fabric)
    assert (len(design.nodes), findings) == (16, [])


def test_nodes_of_another_build_with_half_the_rails_lack_none():
    fabric = fat_tree(rails=2)
    leaf = fabric.switch("leaf-cpu")
    for node in range(1, 7):
        fabric.adapter(f"cpu{node} mlx5_0", (leaf, node))
    assert found(fabric) == []


@pytest.mark.parametrize("rails", [[3], [1, 3], [0, 1, 3]])
def test_a_node_that_lacks_rails_is_one_finding_with_the_empty_ports(rails):
    fabric = pull(fat_tree(), *(f"gpu002 mlx5_{rail}" for rail in rails))
    assert found(fabric) == [("rail", "gpu002", *(f"leaf-u0-r{rail}:2" for rail in rails))]


@pytest.mark.parametrize(("count", "named"), [(3, True), (5, True), (7, False)])
def test_nodes_with_half_of_their_rails_are_named_and_too_many_are_unknown(count, named):
    nodes = [f"gpu{node:03}" for node in (1, 9, 2, 10, 3, 11, 4)[:count]]
    fabric = pull(fat_tree(), *(f"{node} mlx5_{rail}" for node in nodes for rail in (0, 1)))
    _, findings, unknown = judged(fabric)
    assert {node for finding in findings for node in finding.nodes} == (set(nodes) if named else set())
    assert ["built smaller" in each.why for each in unknown] == ([] if named else [True])


@pytest.mark.parametrize(
    ("leaves", "nodes"),
    [("u0-r0 u0-r1 u0-r2", "gpu[001-008]"), ("u0-r0 u0-r1 u1-r0 u1-r1", "gpu[001-016]")],
)
def test_racks_that_may_be_of_smaller_machines_are_unknown(leaves, nodes):
    fabric = fat_tree(nodes=40)
    for leaf in leaves.split():
        fabric.switch_off(fabric.named(f"leaf-{leaf}"))
    _, findings, unknown = judged(fabric)
    assert findings == [] and unknown[0].why.startswith(f"{nodes}: named like nodes with more rails")


def test_an_adapter_with_the_factory_name_is_no_missing_rail():
    fabric = fat_tree()
    fabric.describe(fabric.named("gpu002 mlx5_1"), FACTORY_NAME)
    _, findings, (unknown,) = judged(fabric)
    assert (findings, unknown.check) == ([], "fabric.rail")


def test_a_fabric_without_names_is_not_called_sound():
    fabric = fat_tree()
    for device in [name for name in fabric.devices if name[0] == "H"]:
        fabric.describe(device, FACTORY_NAME)
    assert "do not name their host" in judged(fabric).unknown[0].why


@pytest.mark.parametrize(
    ("shape", "leaves"),
    [
        ({}, ["leaf-u0-r1"]),
        ({"nodes": 12}, ["leaf-u0-r1"]),
        ({"rails": 2}, ["leaf-u0-r1"]),
        ({"leaf_of": two_to_a_leaf}, ["leaf-u0-r1"]),
        ({"nodes": 24}, ["leaf-u0-r1", "leaf-u0-r2"]),
        ({"nodes": 24}, ["leaf-u0-r1", "leaf-u1-r1"]),
        ({"rails": 8}, [f"leaf-u0-r{rail}" for rail in range(5)]),
    ],
)
def test_an_absent_leaf_is_one_finding(shape, leaves):
    fabric = fat_tree(**shape)
    for leaf in leaves:
        fabric.switch_off(fabric.named(leaf))
    assert [
        (each.check, each.observed.partition(":")[0], len(each.nodes)) for each in judged(fabric).findings
    ] == [("fabric.rail", f"a leaf is absent, probably {leaf}", 8) for leaf in leaves]


def test_a_rail_that_no_node_has_is_unknown_unless_an_earlier_map_had_it():
    fabric = fat_tree(nodes=8)
    earlier = parse_dump(fabric.text())
    fabric.switch_off(fabric.named("leaf-u0-r1"))
    assert "a whole rail may be absent" in judged(fabric).unknown[0].why
    (finding,) = judged(fabric, earlier=earlier).findings
    assert (finding.place.name, len(finding.nodes)) == ("leaf-u0-r1", 8)


@pytest.mark.parametrize("lost", [6, 8])
def test_a_leaf_that_answers_but_has_lost_its_hosts_is_one_finding(lost):
    nodes = [f"gpu00{node + 1}" for node in range(lost)]
    assert found(pull(fat_tree(), *(f"{node} mlx5_3" for node in nodes))) == [("rail", *nodes, "leaf-u0-r3")]


def test_a_cable_crossed_from_an_absent_leaf_does_not_accuse_the_leaf_that_it_is_on():
    fabric = swap(fat_tree(24), "gpu002 mlx5_0", "gpu002 mlx5_3")
    fabric.switch_off(fabric.named("leaf-u0-r3"))
    absent, node = judged(fabric).findings
    assert absent.observed.startswith("a leaf is absent, probably leaf-u0-r3") and node.node == "gpu002"


def test_nothing_is_absent_from_a_discovery_that_got_no_answer():
    fabric = fat_tree()
    fabric.switch_off(fabric.named("leaf-u0-r1"))
    warning = "src/query_smp.c:197; umad (DR path slid 0; dlid 0; 0,1,33,2 Attr 0x11:0) bad status 110\n"
    _, findings, (unknown,) = judge(parse_dump(warning + fabric.text()))
    assert findings == [] and "got no answer" in unknown.why


@pytest.mark.parametrize("seed", range(3))
def test_faults_of_every_kind_at_once_are_named_and_nothing_else(seed):
    kinds, missed, others = score(fat_tree(nodes=72, per_leaf=18, spines=8), 4, 33, seed)
    assert (len(kinds), missed, others) == (11, [], [])
