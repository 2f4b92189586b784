"""The cables against a cabling plan, and against Slurm's topology."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gate.fabric.plan_file import parse_plan
from gate.model.errors import GateError
from tests.fabric.judging import found, judged
from tests.lab.cabling import fat_tree

HEADER = "#StartDevice,StartPort,EndDevice,EndPort\n"
PLAN = fat_tree().plan()


def differences(fabric, plan=PLAN):
    return [each for each in found(fabric, plan=parse_plan(plan)) if each[0] == "plan"]


@pytest.mark.parametrize(
    "saved",
    [
        PLAN,
        PLAN.upper(),
        PLAN.replace(",", ";").replace("\n", "\r\n"),
        "Hall 2\n```\n" + PLAN.replace("Port ", "") + ",,,\n```\n",
        PLAN.replace("mlx5_0", "HCA-1"),
    ],
    ids=["plain", "capitals", "spreadsheet", "title", "other spelling"],
)
def test_only_the_plan_tells_two_cables_of_one_leaf_apart(saved):
    fabric = fat_tree()
    assert differences(fabric, saved) == []
    fabric.rotate(fabric.end_of("gpu001 mlx5_0"), fabric.end_of("gpu002 mlx5_0"))
    assert found(fabric) == []
    assert differences(fabric, saved) == [
        ("plan", "gpu001", "leaf-u0-r0:2", "leaf-u0-r0:1"),
        ("plan", "gpu002", "leaf-u0-r0:1", "leaf-u0-r0:2"),
    ]


def test_an_absent_cable_an_absent_switch_and_a_cable_too_many():
    fabric = fat_tree()
    fabric.pull(fabric.end_of("gpu001 mlx5_0"))
    fabric.switch_off(fabric.named("leaf-u1-r3"))
    fabric.adapter("gpu002 mlx5_9", (fabric.named("leaf-u0-r0"), 20))
    assert differences(fabric) == [
        ("plan", *(f"gpu{node:03}" for node in range(9, 17))),
        ("plan", "gpu001", "leaf-u0-r0:1"),
        ("plan", "gpu002", "leaf-u0-r0:20"),
    ]


def test_a_plan_may_use_labels_and_cover_a_part():
    plan = HEADER + "leaf-u0-r0,1/17/1,spine0,1/1/1\nleaf-u0-r0,17/2,spine1,Port 2\n"
    _, (finding,), unknown = judged(fat_tree(ports=65), plan=parse_plan(plan))
    assert [place.port for place in finding.places if place.name == "spine1"] == [2, 1]
    assert any("the plan does not cover them" in each.why for each in unknown)


@pytest.mark.parametrize(
    ("plan", "error"),
    [
        ("a,b,c,d\n", "no header with the columns"),
        (HEADER, "no cable"),
        (HEADER + "spine0,1,leaf-u0-r0\n", "line 2 has no EndPort"),
        (HEADER + "spine0,left,leaf-u0-r0,33\n", 'a port "left" of spine0'),
        (HEADER + "elsewhere,1,nowhere,1\n", "no switch or host of this fabric"),
        ("\n" * 1_000_001, "more than 1,000,000 lines"),
    ],
    ids=lambda text: text[-20:].strip(),
)
def test_a_bad_plan_is_an_error(plan, error):
    with pytest.raises(GateError, match=error):
        differences(fat_tree(), plan)


CELLS = st.sampled_from(["gpu001", "gpu001 mlx5_0", "spine0", "Port 1", "Blade 1_Port 1/1"]) | st.text(
    max_size=4
)


@given(st.lists(st.lists(CELLS, min_size=4, max_size=4).map(",".join), max_size=4))
def test_any_rows_give_findings_or_a_clear_error(rows):
    try:
        findings = judged(fat_tree(1, 1, spines=1), plan=parse_plan(HEADER + "\n".join(rows))).findings
    except GateError:
        return
    assert all(finding.action.endswith("or correct the plan") for finding in findings)


def nodes(*numbers):
    return [f"gpu{number:03}" for number in numbers]


ALL, FIRST, SECOND = nodes(*range(1, 17)), nodes(*range(1, 9)), nodes(*range(9, 17))


@pytest.mark.parametrize(
    "slurm",
    [
        {"top": ALL, "a": FIRST, "b": SECOND},
        {"top": ALL},
        {"a1": FIRST[:3], "a2": FIRST[3:], "b": [*SECOND, "login1"]},
    ],
)
def test_slurm_may_join_groups_or_divide_them(slurm):
    assert judged(fat_tree(), slurm=slurm)[1:] == ([], [])


def test_a_node_under_the_wrong_switch_is_named_with_the_right_one():
    (finding,) = judged(fat_tree(), slurm={"top": ALL, "a": FIRST[1:], "b": [*SECOND, "gpu001"]}).findings
    assert (finding.check, finding.node) == ("fabric.topology", "gpu001")
    assert finding.action.startswith("Move gpu001 from b to a")
