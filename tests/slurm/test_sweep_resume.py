"""Drain, repair, sweep, resume: on real Slurm, with stand-ins for the test tools."""

import json

import pytest

from tests.lab import faults, standins
from tests.lab.gated import BIN, GPU, RAIL
from tests.lab.slurm import USER
from tests.lab.sshd import Sshd
from tests.lab.swept import cluster_fixture, results

pytestmark = pytest.mark.slurm
shared_lab = cluster_fixture()

SLOW = {"devices": {"mlx5_0": {"gbps": 190}}}


def test_a_repaired_node_is_resumed_and_runs_the_job_that_waited(lab):
    with lab.running("--nodelist=n2"):
        faults.bump(lab.tree("n2"), RAIL, "symbol_error", 5000)
    waiting = lab.submit("true", "--nodelist=n2", user=USER)
    faults.bump(lab.tree("n2"), RAIL, "link_downed", 3)  # the cable is changed

    assert "verify    n2: gate:link.errors" in lab.run_sweep("--drained", "--dry-run").stdout
    assert (lab.writes(), lab.database.exists()) == ([], False)

    assert lab.sweep("--drained")["n2"][0] == "resumed"
    assert lab.wait_job(waiting) == "COMPLETED"
    lab.healthcheck("n2")
    assert (lab.job(waiting, "RestartCnt"), lab.drained(), lab.leftovers()) == ("0", {}, [])
    assert json.loads((lab.state_dir("n2") / "ledger.json").read_text())["faults"] == []
    assert lab.query("SELECT ended IS NOT NULL AS over FROM drains") == [{"over": 1}]

    run = lab.query("SELECT * FROM tests WHERE step = 'bandwidth' AND a = 'n2' AND rail = '0'")[0]
    body = json.loads(run["body"])
    assert (run["passed"], run["expected"], body["deltas"].keys()) == (1, 360, {"n2", run["b"]})
    assert "ib_write_bw -d mlx5_0 -i 1" in body["ends"][0]["command"]


def test_an_unrepaired_node_stays_and_the_timer_backs_off(lab):
    reason = lab.drain_by_fault("n2", repair=False)
    result, why = lab.sweep("--drained")["n2"]
    assert (result, lab.drained(), lab.leftovers()) == ("failed", {"n2": reason}, [])
    assert why.startswith("still fails pcie.width mlx5_0")

    before = lab.writes()
    assert "waits until" in lab.sweep("--drained")["n2"][1]
    assert lab.writes() == before


def test_with_ssh_no_node_is_fenced_while_its_checks_fail(lab, tmp_path):
    with Sshd(tmp_path) as sshd:
        lab.configure(f"[fleet]\n{sshd.fleet_keys}")
        reason = lab.drain_by_fault("n1", repair=False)
        assert "still fails pcie.width" in lab.sweep("--drained")["n1"][1]
        assert (lab.writes(), lab.drained()) == ([], {"n1": reason})

        faults.narrow(lab.tree("n1"), RAIL, width=16)
        sshd.refuse("n1")
        document = json.loads(lab.run_sweep("--drained", "--json").stdout)
    assert [each["node"] for each in document["unreachable"]] == ["n1"]
    assert lab.drained() == {}


def test_two_drained_nodes_partner_each_other_and_only_the_good_one_is_resumed(lab):
    lab.drain_by_fault("n1")
    reason = lab.drain_by_fault("n2")
    lab.drain("n4", "fan")
    lab.behave("n2", **SLOW)
    found = lab.sweep("--drained")
    assert found["n1"] == ("resumed", "pcie.width proven gone, tested with n2, n3")
    assert found["n2"][0] == "failed"
    assert found["n2"][1].startswith("bandwidth on rail 0: 190 Gb/s, expected 360 (with n1, n3)")
    assert lab.drained() == {"n2": reason, "n4": "fan"}
    assert lab.query("SELECT node, rail FROM rails WHERE verdict = 'suspect'") == [
        {"node": "n2", "rail": "0"}
    ]


def test_on_a_full_cluster_a_partners_job_queues(lab):
    lab.drain_by_fault("n1")
    others = lab.submit("sleep 600", "--nodelist=n[2,4]", "--exclusive")
    with lab.running("--nodelist=n3") as ending, lab.sweeping("--drained") as sweep:
        lab.wait_queued_partner()
        (lab.work / f"{ending}.stop").touch()
        assert results(sweep.communicate()[0]) == {
            "n1": ("resumed", "pcie.width proven gone, tested with n3")
        }
    assert lab.job(others) == "RUNNING"


def test_without_a_partner_or_the_tool_the_node_stays_and_the_sweep_says_why(lab):
    reason = lab.drain_by_fault("n1")
    lab.drain("n[2-4]", "maintenance")
    result, why = lab.sweep("--drained")["n1"]
    assert (result, "no healthy partner" in why) == ("untested", True)

    lab.configure('[sweep]\ntools = { ib_write_bw = "/nowhere/ib_write_bw" }')
    assert "ib_write_bw is not installed" in lab.sweep("--drained")["n1"][1]
    assert lab.drained()["n1"] == reason


def test_a_tool_that_hangs_proves_nothing_and_is_ended(lab):
    lab.configure("[sweep]\npatience = 1")
    reason = lab.drain_by_fault("n1")
    lab.drain("n[3-4]", "maintenance")
    lab.behave("n1", devices={"mlx5_0": {"fault": "deaf"}}, tools={"ib_write_lat": {"fault": "crash"}})
    result, why = lab.sweep("--drained")["n1"]
    assert (result, lab.drained()["n1"]) == ("failed", reason)
    assert why.startswith("bandwidth on rail 0: timed-out")
    assert lab.tool_processes() == []


def test_a_tool_that_crashes_casts_no_doubt_on_a_fast_rail(lab):
    lab.drain_by_fault("n1")
    lab.drain("n[3-4]", "maintenance")
    lab.behave("n1", tools={"ib_write_lat": {"fault": "crash"}})
    assert lab.sweep("--drained")["n1"][1].startswith("latency on rail 0: crashed")
    assert lab.query("SELECT verdict FROM rails WHERE rail = '0'") == [{"verdict": "undecided"}]


def test_errors_during_the_test_keep_the_node_drained(lab):
    reason = lab.drain_by_fault("n1")
    with lab.sweeping("--drained") as sweep:
        with lab.holding_tools("n1") as started:
            started()
            faults.bump(lab.tree("n1"), RAIL, "symbol_error", 7)
        result, why = results(sweep.communicate()[0])["n1"]
    assert (result, "symbol_error+7" in why, lab.drained()) == ("failed", True, {"n1": reason})


def test_an_xid_needs_a_reboot_and_then_the_reason_alone_is_enough(lab):
    lab.drain("n[2-4]", "maintenance")
    lab.record_nvml("n1")
    faults.xid(lab.tree("n1"), GPU, 79)
    lab.healthcheck("n1")
    assert "no reboot or GPU reset since Xid79" in lab.sweep("--nodes", "n1")["n1"][1]

    faults.reboot(lab.tree("n1"))
    lab.run("rm", "-r", lab.state_dir("n1"))  # a diskless node
    assert lab.sweep("--nodes", "n1")["n1"] == ("resumed", "gpu.xid proven gone")


def test_a_remedy_runs_and_all_five_steps_follow(lab):
    lab.install(*standins.PATHS)
    lab.configure(f'[sweep.remedies]\npcie.acs = ["{BIN}/gate", "acs", "clear"]')
    faults.acs(lab.tree("n4"), "0000:12:00.0")
    lab.healthcheck("n4")
    result, why = lab.sweep("--drained")["n4"]
    assert (result, "acs clear ran" in why, lab.drained(), lab.leftovers()) == ("resumed", True, {}, [])
    steps = lab.query("SELECT step, count(*) AS runs, min(passed) AS passed FROM tests GROUP BY step")
    assert {row["step"]: (row["runs"], row["passed"]) for row in steps} == {
        "passive": (2, 1),
        "bandwidth": (4, 1),
        "latency": (2, 1),
        "all-rails": (4, 1),
        "gpu-memory": (4, 1),
        "gpu-copy": (2, 1),
        "nccl": (3, 1),
    }


def test_a_third_drain_is_held_until_it_is_released(lab):
    lab.configure(textfile_dir=str(lab.work))
    for _ in range(2):
        lab.drain_by_fault("n1")
        lab.resume("n1")
    reason = lab.drain_by_fault("n1")
    assert lab.sweep("--drained")["n1"][0] == "held"  # only the node's journal knew of the first two
    before = lab.writes()
    assert "gate-sweep release n1" in lab.sweep("--drained")["n1"][1]
    assert (lab.writes(), lab.drained()) == (before, {"n1": reason})
    metrics = (lab.work / "slurm_gate_sweep.prom").read_text()
    assert "slurm_gate_held_nodes{} 1" in metrics
    assert 'slurm_gate_drained_nodes{profile="' in metrics

    assert "n2 is not held" in lab.run_sweep("release", "n[1-2]", check=False).stderr
    lab.run_sweep("release", "n1")
    assert lab.sweep("--drained")["n1"][0] == "resumed"


def test_slurms_own_reason_is_ours_only_if_the_journal_says_so(lab):
    refuse = 'case "$SLURMD_NODENAME $*" in n1*state=drain*) echo refused >&2; exit 1;; esac'
    lab.set_trap(refuse, anyones=True)
    with lab.running("--nodelist=n1"):
        faults.bump(lab.tree("n1"), RAIL, "symbol_error", 5000)
    lab.drain("n2", "Epilog error")
    assert (lab.drained()["n1"], lab.reservations()) == ("Epilog error", ["gate-claim-link.errors-n1"])

    assert [(node, result) for node, (result, _) in lab.sweep("--drained").items()] == [("n1", "resumed")]
    assert (lab.drained(), lab.leftovers()) == ({"n2": "Epilog error"}, [])
