"""Readings through a stand-in for UFM, and the paths that a sweep takes from them."""

import json
import threading
import time

import pytest

from gate.cli.sweep import result_lines
from gate.fabric.reports import NodePort
from gate.fabric.ufm import parse_telemetry
from gate.fleet.cabling import read_cabling
from gate.fleet.slow_paths import slow_paths
from gate.store.fleet import node_ports, open_database
from gate.store.fleet.sweeps import SlowPair
from tests.lab.cabled import Cabled, guid_of, rail_cables
from tests.lab.captures import CAPTURES
from tests.lab.subject import gate
from tests.lab.testbed import FakeCluster
from tests.lab.ufm import TOKEN, Ufm, reply

pytestmark = pytest.mark.system
ERRORS = "SymbolErrorCounterExtended"


@pytest.fixture
def lab(tmp_path, monkeypatch):
    return Cabled(tmp_path, monkeypatch)


@pytest.fixture
def ufm(lab):
    with Ufm(lab.folder, rail_cables(lab.nodes), lab.guids) as running:
        lab.configure(running.config())
        yield running


def test_links_speeds_and_counters_give_the_same_findings(lab, ufm):
    assert lab.findings() == []
    assert lab.ends("n6") == {"0": ("leaf-b0", 2), "1": ("leaf-b1", 2)}
    ufm.cables.remove(("leaf-a1", 12, "spine1", 4))
    ufm.speeds["leaf-b0", 3] = "HDR"
    ufm.counters["leaf-b1", 9] = {ERRORS: 700}
    assert sorted(lab.findings()) == [
        ("fabric.errors", "", "leaf-b1 port 9"),
        ("fabric.link", "n7", "leaf-b0 port 3"),
        ("fabric.uplinks", "", "leaf-a1 port 12"),
    ]
    assert {token for path, token in ufm.requests if path == "/csv/metrics"} == {None}


def test_cables_that_moved_do_not_outvote_those_that_stayed(lab, ufm):
    sound, other = ufm.cables[:], {"leaf-a0": "leaf-a1", "leaf-a1": "leaf-a0"}

    def accused(*swapped):
        ufm.cables[:] = [(a, p, other[b] if a[:2] in swapped else b, q) for a, p, b, q in sound]
        return [node for _, node, _ in lab.findings()]

    assert accused() == []
    assert accused("n1", "n2", "n3") == accused("n1", "n2", "n3") == ["n1", "n2", "n3"]
    assert accused("n1", "n2") == ["n1", "n2"]
    assert accused("n4") == ["n4"]
    assert accused("n1", "n2", "n3", "n4") == []


def test_each_refusal_names_its_cause_and_never_the_token(lab, ufm):
    def refusal(tables):
        lab.configure(f"fetch = false\n{tables}")
        run = gate("fabric")
        assert run.code == 2 and TOKEN not in run.out + run.err
        return run.err

    assert "certificate is not trusted" in refusal(ufm.config(ca_file=None))
    assert "expected the absolute path" in refusal(ufm.config(token_file=TOKEN))
    assert "expected an address" in refusal(ufm.config(url=ufm.table["url"].replace("https", "http")))
    assert ufm.requests == []
    (lab.folder / "old").write_text(f"{TOKEN}x")
    assert "refuses the token" in refusal(ufm.config(token_file=lab.folder / "old"))
    ufm.instead = lambda request: reply(request, 302, "", Location=ufm.table["telemetry"])
    assert "HTTP status 302" in refusal(ufm.config())
    ufm.instead = lambda request: reply(request, 200, TOKEN)
    assert "no JSON" in refusal(ufm.config())
    ufm.instead = lambda request: reply(request, 200, "[]", **{"Content-Length": 900})
    assert "cut short" in refusal(ufm.config())
    over = threading.Event()
    ufm.instead = lambda request: over.wait()
    try:
        assert "no answer within the deadline" in refusal(f"[fabric]\ndeadline = 1\n{ufm.config()}")
    finally:
        over.set()
    assert TOKEN.encode() not in (lab.folder / "head/fleet.db").read_bytes()


def test_a_failure_of_ufm_advises_on_ufm(ufm):
    ufm.cables.clear()
    run = gate("fabric")
    assert run.code == 2 and "UFM lists no link" in run.err and "[fabric.ufm]" in run.err
    assert "infiniband-diags" not in run.err


def test_the_columns_of_published_telemetry_are_read():
    path = CAPTURES / "fabric/ufm/telemetry-small.json"
    if not path.exists():
        pytest.skip("../shared/captures is absent")
    row = {**json.loads(path.read_text())["values"][0], "Infiniband_RcvErrors_u_Errors": 7}
    text = f"{','.join(row)}\n{','.join(map(str, row.values()))}\n"
    totals = parse_telemetry(text, [row["node_guid"]], 0)
    assert totals.switches == {row["node_guid"]: {1: {"port_rcv_errors": 7}}}


def test_a_slow_groups_path_leads_to_its_partners_and_stands_for_its_pairs(lab, ufm):
    lab.read()
    now = time.time()
    ufm.counters["leaf-b0", 11] = ufm.counters["leaf-b1", 11] = {ERRORS: 700}
    lab.read()
    pairs = [SlowPair("n1", "n5", "0", now, now), SlowPair("n2", "n6", "0", now, now)]
    with lab.database() as database:
        (slow,) = slow_paths(
            database, lab.setup.load(), lab.setup, pairs, [{"nodes": lab.nodes[4:], "rail": "0"}]
        )
    assert (slow["kind"], [(each["switch"], each["port"]) for each in slow["path"]["found"]]) == (
        "group",
        [("leaf-b0", 11)],
    )


def test_a_sweep_names_the_port_whose_errors_rose_during_a_slow_test(tmp_path, monkeypatch):
    lab = FakeCluster(tmp_path, monkeypatch, size=2)
    guids = {f"{node}-mlx5_{rail}": guid_of(node, rail) for node in lab.nodes for rail in (0, 1)}
    with open_database(str(lab.database), write=True) as database, database:
        for node in lab.nodes:
            ports = [
                NodePort(str(r), None, None, 1, "InfiniBand", True, f"{guid_of(node, r):#018x}")
                for r in (0, 1)
            ]
            node_ports.note_ports(database, node, ports, time.time())
    lab.behave("n2", devices={"mlx5_1": {"gbps": 100}})
    with Ufm(tmp_path, rail_cables(lab.nodes), guids) as ufm:
        telemetry = ufm.telemetry

        def rising():
            text, ufm.counters["leaf-a1", 2] = telemetry(), {ERRORS: 700}
            return text

        ufm.telemetry = rising
        lab.configure(ufm.config(), textfile_dir=str(tmp_path))
        lab.sweep("patrol")
    lines = list(result_lines(lab.document))
    at = lines.index("path      of the slow pair n[1-2] on rail 1:")
    assert lines[at + 1].strip() == "leaf-a1 port 2 to n2 rail 1, on the path: symbol_error +700."
    metrics = "".join(path.read_text() for path in tmp_path.glob("*sweep*.prom"))
    assert 'slurm_gate_fabric_findings{check="fabric.errors",switch="leaf-a1"} 1' in metrics
    assert lab.drained() == {}


def test_a_crash_in_the_fabrics_code_keeps_no_node_drained(tmp_path, monkeypatch):
    lab = FakeCluster(tmp_path, monkeypatch, size=2)
    lab.drain_by_fault("n1")
    monkeypatch.setattr("gate.fleet.fabric.assemble", lambda *_: 1 / 0)
    assert lab.sweep("drained")["n1"][0] == "resumed"
    assert "cannot read the fabric: ZeroDivisionError" in lab.document["problems"][0]


def test_an_acceptance_learns_of_each_nodes_own_cables(lab, ufm):
    assert lab.findings() == []
    swapped = {"leaf-a0": "leaf-a1", "leaf-a1": "leaf-a0"}
    ufm.cables[:] = [(a, p, swapped[b] if a[:2] == "n2" else b, q) for a, p, b, q in ufm.cables]
    ufm.cables.remove(("leaf-a1", 12, "spine1", 4))
    config = lab.setup.load()
    found, notes = read_cabling(config.database(lab.setup.state_dir), config, lab.setup, lab.nodes)
    assert [node for node in lab.nodes if any(found[node])] == ["n2"]
    assert found["n2"].failures[0].startswith("fabric.crossed n2")
    assert notes[0].startswith("fabric.uplinks leaf-a1")


def test_an_acceptance_holds_against_a_node_only_the_errors_of_its_own_time(lab, ufm, monkeypatch):
    config = lab.setup.load()

    def n2(since):
        return read_cabling(config.database(lab.setup.state_dir), config, lab.setup, lab.nodes, since)[0][
            "n2"
        ]

    assert not any(n2(None))
    began, ufm.counters["leaf-a1", 2] = time.time(), {ERRORS: 700}
    assert n2(began).failures[0].startswith("fabric.errors n2: symbol_error +700")
    reseated = n2(time.time())
    assert not reseated.failures and reseated.warnings[0].startswith("before the tests, fabric.errors n2")
    monkeypatch.setattr("gate.fleet.fabric.RECENT_SECONDS", 0)  # as hours of load later
    assert n2(began).failures
