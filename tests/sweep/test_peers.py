"""Marks from the profile's peers, failing GPUs and blind counters, through whole sweeps."""

import json
import tempfile
from pathlib import Path

import pytest

from gate.cli.sweep import result_lines
from gate.probes.registry import OPTIONAL_STEPS
from tests.lab import faults, standins
from tests.lab.captures import unpack
from tests.lab.catalogue import guests
from tests.lab.hooked import GPU, RAIL
from tests.lab.sample_fleet import SampleFleet
from tests.lab.testbed import FakeCluster


def only(lab, *steps, more=""):
    lab.install(*standins.PATHS)
    lab.configure(f"{more}\n[sweep]\nskip = {json.dumps(sorted({*OPTIONAL_STEPS} - {*steps}))}")


def everyone(lab, **behaviour):
    for node in lab.nodes:
        lab.behave(node, cuda=True, **behaviour)


def results(found):
    return {node: result for node, (result, _) in found.items()}


def report(lab):
    """gate-report's text, from the sweep's database."""
    head = SampleFleet(Path(tempfile.mkdtemp(dir=lab.work)), lab.nodes)
    head.now = lab.query("SELECT max(ended) AS ended FROM sweeps")[0]["ended"]
    for table in ("sweeps", "outcomes", "remarks"):
        for row in lab.query(f"SELECT * FROM {table}"):
            head.add(table, *row.values())
    return " ".join(head.save().report().out.split())


@pytest.mark.parametrize(
    ("step", "behaviour"),
    [("bandwidth", {"gbps": 210}), ("all-rails", {"long_run_gbps": 110}), ("latency", {"latency_us": 17})],
)
def test_a_mark_that_all_in_service_miss_keeps_nobody_drained_and_is_reported_once(lab, step, behaviour):
    only(lab, step)
    everyone(lab, **behaviour)
    lab.drain_by_fault("n1")
    assert lab.sweep("drained")["n1"][0] == "resumed"
    (notice,) = lab.document["notices"]
    assert (notice["kind"], notice["step"], notice["nodes"]) == ("mark", step, ["n2", "n3", "n4"])
    assert sum("no node in service reaches" in line for line in result_lines(lab.document)) == 1


def test_the_patrol_passes_such_a_fleet_and_what_it_learns_judges_a_drained_node(lab):
    only(lab)
    everyone(lab, gbps=210)
    assert set(results(lab.sweep("patrol")).values()) == {"passed"}
    assert (len(lab.document["notices"]), lab.document["slow_rails"]) == (1, [])
    assert report(lab).count("no node in service reaches the mark on rail 0, rail 1: 210 Gb/s") == 1

    lab.drain_by_fault("n1")
    lab.behave("n1", gbps=105)
    assert lab.sweep("drained")["n1"][1].startswith("bandwidth on rail 0: 105 Gb/s, expected 189, going by")


def test_a_slow_node_does_not_make_its_partners_look_equally_slow(lab):
    only(lab)
    lab.drain_by_fault("n1")
    lab.behave("n1", gbps=210)
    assert (lab.sweep("drained")["n1"][0], lab.document["notices"]) == ("failed", [])


@pytest.fixture
def guest(tmp_path, monkeypatch):
    return FakeCluster(tmp_path, monkeypatch, machine=guests.kvm_guest_on_root_ports)


def test_a_guest_at_a_fifth_of_its_peers_is_the_only_suspect(guest):
    only(guest, "gpu-memory")
    guest.behave("n2", cuda=True, gpu_gbps=78)
    found = guest.sweep("patrol")
    assert results(found) == {"n1": "passed", "n2": "suspect", "n3": "passed", "n4": "passed"}
    assert "78 Gb/s, expected 312, going by the profile's nodes in service" in found["n2"][1]


def test_a_drained_guest_is_set_beside_a_peer_though_no_patrol_has_run(guest):
    only(guest, "gpu-copy")
    guest.drain("n1", "fan")
    guest.behave("n1", copy_gbytes=11)
    assert "11 GB/s, expected 44.24, going by" in guest.sweep("nodes", "n1")["n1"][1]


@pytest.mark.parametrize(
    ("step", "fault", "words"),
    [("gpu-copy", "pattern", "Invalid value when checking"), ("nccl", "ecc", "uncorrectable ECC error")],
)
def test_a_failing_gpu_keeps_a_node_that_was_drained_for_a_rail(lab, step, fault, words):
    only(lab, step)
    lab.drain_by_fault("n1")
    lab.behave("n1", cuda=True, fault=fault)
    result, why = lab.sweep("drained")["n1"]
    assert (result, why.startswith(f"a GPU failed in {step}: n1: {words}")) == ("failed", True)


def test_a_partners_failing_gpu_makes_that_one_a_suspect(tmp_path, monkeypatch):
    lab = FakeCluster(tmp_path, monkeypatch, size=2, gpus=1)
    only(lab, "gpu-memory")
    lab.drain_by_fault("n1")
    lab.behave("n2", cuda=True, fault="ecc")
    assert results(lab.sweep("drained")) == {"n1": "resumed", "n2": "suspect"}


def test_the_patrol_tells_a_failing_gpu_from_a_tool_that_crashes(tmp_path, monkeypatch):
    lab = FakeCluster(tmp_path, monkeypatch, size=2, gpus=1)
    only(lab, "gpu-copy")
    lab.behave("n1", tools={"nvbandwidth": {"fault": "ecc"}})
    lab.behave("n2", tools={"nvbandwidth": {"fault": "crash"}})
    found = lab.sweep("patrol")
    assert (results(found), lab.drained()) == ({"n1": "suspect", "n2": "passed"}, {})
    assert found["n2"][1].startswith("gpu-copy gave no result: crashed")
    text = report(lab)
    assert "gpu-copy on n2: nvbandwidth gave no result" in text and "a GPU failed in gpu-copy" in text


def test_a_fatal_pcie_error_on_a_gpu_waits_for_nvbandwidth(lab):
    with lab.tree("n1").running():
        faults.aer(lab.tree("n1"), GPU)
    result, why = lab.sweep("drained")["n1"]
    assert (result, "install nvbandwidth" in why) == ("failed", True)
    assert lab.query("SELECT text FROM remarks WHERE kind = 'obstacle'") == [{"text": why}]
    only(lab, "gpu-copy")
    assert lab.sweep("nodes", "n1")["n1"][0] == "resumed"


def test_a_cable_with_blind_counters_stays_a_suspect_until_they_are_cleared(lab):
    only(lab)
    node, counters = lab.tree("n1"), ("symbol_error", "port_rcv_errors")
    with node.running():
        for name in counters:
            faults.set_counter(node, RAIL, name, 65535)
        faults.bump(node, RAIL, "link_downed")
    words = "rail 0 is blind to errors: port_rcv_errors, symbol_error cannot rise any further"
    for _ in range(2):
        result, why = lab.sweep("patrol")["n1"]
        assert (result, why.startswith(words)) == ("suspect", True)

    lab.drain_by_fault("n1")
    assert lab.sweep("drained")["n1"][0] == "resumed"
    assert words in report(lab)

    for name in counters:
        faults.set_counter(node, RAIL, name, 0)
    assert lab.sweep("patrol")["n1"] == ("passed", None)
    assert words not in report(lab)


def test_a_profiles_options_replace_the_sweeps_and_the_gates_own(lab):
    own = 'perftest_options = ["--tclass=96", "-q8"]\nnodes ='
    lab.fleet.profile = lab.fleet.profile.replace("\nnodes =", f"\n{own}", 1)
    lab.configure('[sweep]\nperftest_options = ["--sl=3"]')
    lab.drain_by_fault("n1")
    assert lab.sweep("drained")["n1"][0] == "resumed"
    rows = lab.query("SELECT step, body FROM tests WHERE b IS NOT NULL")
    commands = {row["step"]: json.loads(row["body"])["ends"][1]["command"] for row in rows}
    assert commands["bandwidth"].endswith("-s 8388608 -D 3 -f 1 --tclass=96 -q8")
    assert commands["latency"].endswith("-n 10000 --tclass=96")


@pytest.mark.parametrize(("size", "slow"), [(5, "n2 n4"), (5, "n3 n4"), (12, "n10 n11 n7")])
def test_a_few_slow_nodes_in_service_excuse_no_slow_node(tmp_path, monkeypatch, size, slow):
    lab = FakeCluster(tmp_path, monkeypatch, size, gpus=1)
    only(lab)
    lab.drain_by_fault("n1")
    for node in ("n1", *slow.split()):
        lab.behave(node, gbps=100)
    assert (lab.sweep("drained")["n1"][0], lab.document["notices"]) == ("failed", [])


@pytest.mark.parametrize(
    ("then", "today", "own", "result"), [(100, 390, 100, "failed"), (390, 210, 210, "resumed")]
)
def test_todays_peers_outrank_the_stored_ones(lab, then, today, own, result):
    only(lab)
    everyone(lab, gbps=then)
    lab.sweep("patrol")
    everyone(lab, gbps=today)
    lab.drain_by_fault("n1")
    lab.behave("n1", gbps=own)
    assert lab.sweep("drained")["n1"][0] == result


@pytest.mark.parametrize(
    ("size", "slow"), [(3, ["n1"]), (4, ["n1", "n2"]), (4, ["n1", "n3"]), (4, ["n1", "n4"])]
)
def test_nodes_in_doubt_clear_each_other_where_none_is_clean(tmp_path, monkeypatch, size, slow):
    lab = FakeCluster(tmp_path, monkeypatch, size, gpus=1)
    only(lab, "gpu-memory")
    for node in slow:
        lab.behave(node, cuda=True, gpu_gbps=80)
    assert [node for node, result in results(lab.sweep("patrol")).items() if result != "passed"] == slow


@pytest.mark.parametrize(
    ("health", "result", "words"),
    [
        ({"lost": None, "error": 999}, "failed", "still has gpu.driver"),
        ({"recovery": 5}, "resumed", "warns of"),
    ],
)
def test_what_nvml_says_counts_for_a_node_that_was_drained_for_a_rail(lab, health, result, words):
    lab.drain_by_fault("n1")
    lab.record_nvml("n1", **health)
    found, why = lab.sweep("drained")["n1"]
    assert (found, words in why) == (result, True)


def published(name, tmp_path, monkeypatch):
    def machine(path):
        (unpack(f"nodes/{name}.tar.gz", path.parent) / name).rename(path)

    return FakeCluster(tmp_path, monkeypatch, 2, machine=machine)


def test_a_grace_gpus_copies_are_judged_by_its_peers(tmp_path, monkeypatch):
    lab = published("oci-gb200-cx8", tmp_path, monkeypatch)
    only(lab, "gpu-copy")
    everyone(lab, copy_gbytes=215)
    lab.behave("n1", cuda=True, copy_gbytes=43)
    with lab.tree("n1").running():
        faults.aer(lab.tree("n1"), "0008:06:00.0")
    assert "43 GB/s, expected 172, going by" in lab.sweep("drained")["n1"][1]


def test_errors_on_a_rail_that_the_sweep_cannot_load_stay_unproven(tmp_path, monkeypatch):
    monkeypatch.setattr(FakeCluster, "install", lambda lab, *tools: lab.tools.mkdir())  # it has no NVIDIA GPU
    lab = published("tioga-mi250x", tmp_path, monkeypatch)
    with lab.tree("n1").running():
        (lab.tree("n1").root / "sys/class/net/hsn0/statistics/rx_crc_errors").write_text("500000\n")
    result, why = lab.sweep("drained")["n1"]
    assert (result, "cannot load a rail without RDMA" in why) == ("failed", True)
