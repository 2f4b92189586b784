"""gate fabric FILE: what it prints, and files as people save them."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.fabric import textfile
from gate.fabric.ibnetdiscover import parse_dump
from gate.fabric.judge import judge
from gate.model.errors import GateError
from tests.lab.cabling import fat_tree
from tests.lab.subject import gate


def crossed():
    fabric = fat_tree(nodes=4, rails=2, spines=1)
    fabric.rotate(fabric.end_of("gpu002 mlx5_0"), fabric.end_of("gpu002 mlx5_1"))
    return fabric


DUMP = crossed().text()


@pytest.fixture
def run(tmp_path):
    def run(content, *flags):
        (tmp_path / "dump").write_bytes(content if isinstance(content, bytes) else content.encode())
        return gate("fabric", tmp_path / "dump", "--config", tmp_path / "absent.toml", *flags)

    return run


def test_an_all_clear_says_what_it_looked_at(run):
    assert run(fat_tree().text()) == (
        0,
        "Design: 16 compute nodes with 64 rails, rail-optimised; 8 leaves among 12 switches, "
        "with 32 links between switches.\nFound: nothing wrong.\n",
        "",
    )


def test_the_json_has_the_fixed_keys(run):
    code, out, _ = run(DUMP, "--json")
    (finding,) = json.loads(out)["findings"]
    assert code == 1
    assert {
        key: finding[key] for key in ("check", "node", "switch", "port", "observed", "expected", "action")
    } == {
        "check": "fabric.crossed",
        "node": "gpu002",
        "switch": "MF0;leaf-u0-r1:MQM8700/U1",
        "port": 2,
        "observed": "mlx5_0 on leaf-u0-r1 port 2 and mlx5_1 on leaf-u0-r0 port 2",
        "expected": "mlx5_0 on leaf-u0-r0 and mlx5_1 on leaf-u0-r1",
        "action": "Swap the cables at leaf-u0-r1 port 2 and leaf-u0-r0 port 2",
    }


SAVED = {
    "windows": ("\ufeff" + DUMP.replace("\n", "\r\n")).encode(),
    "powershell": DUMP.encode("utf-16"),
    "prompts": f"=~=~= PuTTY log =~=~=\n[root@head ~]# ibnetdiscover\n{DUMP}[root@head ~]# ",
    "lost tabs": DUMP.replace("\t", ""),
    "indented": DUMP.replace("\t", "   ").replace("\n", "\n    "),
    "latin-1": b"# H\xf6he\n" + DUMP.encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_pasted_dump_gives_the_same(run, name):
    assert run(SAVED[name]) == run(DUMP)


def test_switches_of_one_name_are_told_apart_and_cannot_steer_a_terminal(run):
    fabric = crossed()
    for leaf in [fabric.named(f"leaf-u0-r{rail}") for rail in (0, 1)]:
        fabric.describe(leaf, "leaf\x1b[2J")
    out = run(fabric.text()).out
    assert "\x1b" not in out
    assert r"at leaf\x1b[2J [0x0002c90300000030] port 2 and leaf\x1b[2J [0x0002c90300000010] port 2" in out


BAD = {
    "empty": ("", "no output of ibnetdiscover"),
    "binary": (bytes(range(256)) * 9, "no output of ibnetdiscover"),
    "no end": (DUMP[: len(DUMP) // 2], "cut short"),
    "no start": (DUMP[DUMP.index("[1]") :], "start is cut off"),
    "twice": (DUMP * 2, "a second time"),
    "long": ("\n" * 4_000_001, "more than 4,000,000 lines"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_an_error_and_no_list_of_findings(run, name):
    code, out, err = run(BAD[name][0])
    assert (code, out) == (2, "") and BAD[name][1] in err and "dump: " in err


def test_a_file_past_the_limit_or_absent_is_named(run, monkeypatch):
    monkeypatch.setattr(textfile, "MAX_BYTES", 2**20)
    assert "over the limit of 1 MiB" in run(" " * (2**20 + 1)).err
    assert gate("fabric", "/absent").err == "gate: cannot read /absent: No such file or directory\n"


@given(st.integers(0, len(DUMP)))
def test_a_cut_anywhere_is_an_error_or_changes_nothing(length):
    try:
        cut = parse_dump(DUMP[:length])
    except GateError:
        return
    assert judge(cut).findings == judge(parse_dump(DUMP)).findings


@settings(max_examples=50)
@given(st.permutations(DUMP.strip().split("\n\n")))
def test_the_order_of_the_nodes_does_not_matter(blocks):
    assert judge(parse_dump("\n\n".join(blocks)))[1:] == judge(parse_dump(DUMP))[1:]


@given(st.integers(0, len(DUMP)), st.integers(0, 80), st.text('[]"()# \n019xHS-', max_size=6))
def test_damage_gives_a_judgement_or_a_clear_error(at, length, text):
    try:
        findings = judge(parse_dump(DUMP[:at] + text + DUMP[at + length :])).findings
    except GateError:
        return
    assert all(finding.action for finding in findings)
