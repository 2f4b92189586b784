"""Drain, repair, sweep, resume: on the fake testbed."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from gate.model.errors import GateError
from gate.sweep.run import release
from tests.lab import faults
from tests.lab.gated import GPU, RAIL, decode
from tests.lab.testbed import FakeCluster

SLOW = {"devices": {"mlx5_0": {"gbps": 190}}}


def test_an_unrepaired_node_stays_and_the_timer_backs_off(lab):
    reason = lab.drain_by_fault("n2", repair=False)
    result, why = lab.sweep("drained")["n2"]
    assert (result, lab.drained(), lab.leftovers()) == ("failed", {"n2": reason}, [])
    assert why.startswith("still fails pcie.width mlx5_0")

    before = lab.writes()
    assert "waits until" in lab.sweep("drained")["n2"][1]
    assert lab.writes() == before


def test_two_drained_nodes_partner_each_other_and_only_the_good_one_is_resumed(lab):
    lab.drain_by_fault("n1")
    reason = lab.drain_by_fault("n2")
    lab.drain("n4", "fan")
    lab.behave("n2", **SLOW)
    found = lab.sweep("drained")
    assert found["n1"] == ("resumed", "pcie.width proven gone, tested with n2, n3")
    assert found["n2"][0] == "failed"
    assert found["n2"][1].startswith("bandwidth on rail 0: 190 Gb/s, expected 360 (with n1, n3)")
    assert lab.drained() == {"n2": reason, "n4": "fan"}
    assert lab.query("SELECT node, rail FROM rails WHERE verdict = 'suspect'") == [
        {"node": "n2", "rail": "0"}
    ]


def test_without_a_partner_or_the_tool_the_node_stays_and_the_sweep_says_why(lab):
    reason = lab.drain_by_fault("n1")
    lab.drain("n[2-4]", "maintenance")
    result, why = lab.sweep("drained")["n1"]
    assert (result, "no healthy partner" in why) == ("untested", True)

    lab.configure('[sweep]\ntools = { ib_write_bw = "/nowhere/ib_write_bw" }')
    assert "ib_write_bw is not installed" in lab.sweep("drained")["n1"][1]
    assert lab.drained()["n1"] == reason


def test_a_tool_that_crashes_casts_no_doubt_on_a_fast_rail(lab):
    lab.drain_by_fault("n1")
    lab.drain("n[3-4]", "maintenance")
    lab.behave("n1", tools={"ib_write_lat": {"fault": "crash"}})
    assert lab.sweep("drained")["n1"][1].startswith("latency on rail 0: crashed")
    assert lab.query("SELECT verdict FROM rails WHERE rail = '0'") == [{"verdict": "undecided"}]


def test_errors_during_the_test_keep_the_node_drained(lab):
    reason = lab.drain_by_fault("n1")
    with ThreadPoolExecutor(1) as pool, lab.holding_tools("n1") as started:
        sweep = pool.submit(lab.sweep, "drained")
        started()
        faults.bump(lab.tree("n1"), RAIL, "symbol_error", 7)
    result, why = sweep.result()["n1"]
    assert (result, "symbol_error+7" in why, lab.drained()) == ("failed", True, {"n1": reason})


def test_an_xid_needs_a_reboot_and_then_the_reason_alone_is_enough(lab):
    lab.drain("n[2-4]", "maintenance")
    lab.record_nvml("n1")
    faults.xid(lab.tree("n1"), GPU, 79)
    lab.healthcheck("n1")
    assert "no reboot or GPU reset since Xid79" in lab.sweep("nodes", "n1")["n1"][1]

    faults.reboot(lab.tree("n1"))
    shutil.rmtree(lab.tree("n1").state)  # a diskless node
    assert lab.sweep("nodes", "n1")["n1"] == ("resumed", "gpu.xid proven gone")


def test_a_third_drain_is_held_until_it_is_released(lab):
    lab.configure(textfile_dir=str(lab.work))
    for _ in range(2):
        lab.drain_by_fault("n1")
        lab.resume("n1")
    reason = lab.drain_by_fault("n1")
    assert lab.sweep("drained")["n1"][0] == "held"  # only the node's journal knew of the first two
    before = lab.writes()
    assert "gate-sweep release n1" in lab.sweep("drained")["n1"][1]
    assert (lab.writes(), lab.drained()) == (before, {"n1": reason})
    metrics = (lab.work / "slurm_gate_sweep.prom").read_text()
    assert "slurm_gate_held_nodes{} 1" in metrics
    assert 'slurm_gate_drained_nodes{profile="' in metrics

    with pytest.raises(GateError, match="n2 is not held"):
        release(lab.setup, ["n1", "n2"])
    release(lab.setup, ["n1"])
    assert lab.sweep("drained")["n1"][0] == "resumed"


def test_the_patrol_drains_the_slow_end_which_then_needs_three_partners(tmp_path, monkeypatch):
    lab = FakeCluster(tmp_path, monkeypatch, size=8)
    lab.configure('[sweep]\nskip = ["latency", "all-rails"]\nshare = "100%"')
    lab.behave("n3", devices={"mlx5_1": {"gbps": 120}})
    found = lab.sweep("patrol")
    assert {node: result for node, (result, _) in found.items() if result != "passed"} == {"n3": "drained"}
    (reason,) = map(decode, lab.drained().values())
    assert [reason[key] for key in ("check", "name", "rail", "got", "want", "by")] == [
        *("link.bandwidth", "mlx5_1", "1", "120Gb/s", "360Gb/s", "sweep")
    ]
    assert lab.query("SELECT node, rail FROM rails WHERE verdict != 'proven'") == [
        {"node": "n3", "rail": "1"}
    ]

    lab.behave("n3")
    result, why = lab.sweep("drained")["n3"]
    assert (result, why.count(", n"), lab.drained(), lab.leftovers()) == ("resumed", 2, {}, [])


def xid_with_remedy(lab, script):
    lab.configure(f'[sweep]\nremedy_time = 2\nremedies = {{ "gpu.xid" = ["/bin/sh", "-c", "{script}"] }}')
    lab.drain("n[2-4]", "maintenance")
    lab.record_nvml("n1")
    faults.xid(lab.tree("n1"), GPU, 79)
    lab.healthcheck("n1")
    return lab.sweep("drained")["n1"]


def test_a_remedy_for_an_xid_that_ran_counts_as_a_reset(lab):
    assert xid_with_remedy(lab, "true") == ("resumed", "gpu.xid proven gone; the remedy /bin/sh -c true ran")


@pytest.mark.parametrize(
    ("script", "words"),
    [("echo in use; exit 3", "exit status 3: in use"), ("sleep 600", "exit status 124: no end in time")],
)
def test_a_remedy_that_fails_or_hangs_is_no_reset(lab, script, words):
    result, why = xid_with_remedy(lab, script)
    assert (result, "n1" in lab.drained()) == ("failed", True)
    assert "no reboot or GPU reset since Xid79" in why
    assert why.endswith(f"the remedy /bin/sh -c {script} failed with {words}")
