"""What gate-sweep blame prints."""

import json
from itertools import combinations

import pytest

from gate.cli.blame import run
from gate.model.errors import GateError


@pytest.fixture
def blame(tmp_path, capsys):
    def blame(header, rows, as_json=False):
        path = tmp_path / "pairs.csv"
        path.write_text("\n".join([header, *rows]))
        assert run(str(path), as_json) == 0
        output = capsys.readouterr().out
        return json.loads(output) if as_json else output

    return blame


def pairs(nodes, figure):
    return [f"n{a},n{b},{figure(a, b)}" for a, b in combinations(range(nodes), 2)]


def one_slow(a, b):
    return 190 if 3 in (a, b) else 380


FOUR_RAILS = [
    *pairs(8, lambda a, b: f"ib0,{one_slow(a, b)}"),
    *pairs(8, lambda a, b: f"ib1,{380 if a // 4 == b // 4 else 200}"),
    *pairs(8, lambda a, b: "ib2,100"),
    *pairs(4, lambda a, b: f"ib3,{one_slow(a, b)}"),
]


def test_text(blame):
    assert blame("a,b,rail,value", FOUR_RAILS).splitlines() == [
        "Blamed: check the node's cable, port and adapter",
        "  n3 on rail ib0: under 342 or failed with 7 of 7 partners, against 0 of 61 other pairs",
        "",
        "Suspect: test again with other partners",
        "  n3 on rail ib3: under 342 or failed with 3 of 3 partners, against 0 of 15 other pairs;"
        " too few partners to tell",
        "",
        "Fast within, slow across: check the switches and links between them",
        "  4 nodes on rail ib1: slow in 16 of 16 pairs with other nodes, and in 0 of 6 among themselves",
        "    n0 n1 n2 n3",
        "  4 nodes on rail ib1: slow in 16 of 16 pairs with other nodes, and in 0 of 6 among themselves",
        "    n4 n5 n6 n7",
        "",
        "Slow everywhere: check the fabric",
        "  rail ib2: its 28 pairs usually reach 100, and the other rails 380: a fault, unless it"
        " is a slower kind of link",
        "",
        "28 node rails: 18 good, 1 blamed, 1 suspect, 8 undecided",
    ]


def test_json(blame):
    document = blame("a,b,rail,value", FOUR_RAILS, as_json=True)
    assert document["schema"] == 1
    assert [(entry["node"], entry["rail"]) for entry in document["blamed"]] == [("n3", "ib0")]
    assert [(entry["node"], entry["rail"]) for entry in document["suspects"]] == [("n3", "ib3")]
    assert document["groups"] == [["n0", "n1", "n2", "n3"], ["n4", "n5", "n6", "n7"]]
    assert [entry["rail"] for entry in document["slow_rails"]] == ["ib2"]


def test_without_a_rail_column_the_rail_is_null(blame):
    (entry,) = blame("a,b,value", pairs(8, one_slow), as_json=True)["blamed"]
    assert (entry["node"], entry["rail"]) == ("n3", None)


def test_a_healthy_table_is_one_line(blame):
    assert (
        blame("a,b,value", pairs(8, lambda a, b: 380))
        == "8 nodes: 8 good, 0 blamed, 0 suspect, 0 undecided\n"
    )


def test_a_bad_file_prints_nothing(blame, capsys):
    with pytest.raises(GateError, match=r"pairs\.csv: line 2"):
        blame("a,b,value", ["n1,n2,fast"])
    assert capsys.readouterr().out == ""
