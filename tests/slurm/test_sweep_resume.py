"""Drain, repair, sweep, resume: on real Slurm, with stand-ins for the test tools."""

import json

import pytest

from tests.lab import faults, standins
from tests.lab.gated import BIN, RAIL
from tests.lab.slurm import USER
from tests.lab.sshd import Sshd
from tests.lab.swept import cluster_fixture, results

pytestmark = pytest.mark.slurm
shared_lab = cluster_fixture()


def test_a_repaired_node_is_resumed_and_runs_the_job_that_waited(lab):
    with lab.running("--nodelist=n2"):
        faults.bump(lab.tree("n2"), RAIL, "symbol_error", 5000)
    waiting = lab.submit("true", "--nodelist=n2", user=USER)
    faults.bump(lab.tree("n2"), RAIL, "link_downed", 3)  # the cable is changed

    fault = f"link.errors mlx5_0 {RAIL} rail 0: symbol_error rose by 5000; the limit is 100"
    assert f"verify    n2: {fault}\n" in lab.run_sweep("--drained", "--dry-run").stdout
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


def test_a_tool_that_hangs_proves_nothing_and_is_ended(lab):
    lab.configure("[sweep]\npatience = 1")
    reason = lab.drain_by_fault("n1")
    lab.drain("n[3-4]", "maintenance")
    lab.behave("n1", devices={"mlx5_0": {"fault": "deaf"}}, tools={"ib_write_lat": {"fault": "crash"}})
    result, why = lab.sweep("--drained")["n1"]
    assert (result, lab.drained()["n1"]) == ("failed", reason)
    assert why.startswith("bandwidth on rail 0: timed-out")
    assert lab.tool_processes() == []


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


def test_slurms_own_reason_is_ours_only_if_the_journal_says_so(lab):
    refuse = 'case "$SLURMD_NODENAME $*" in n1*state=drain*) echo refused >&2; exit 1;; esac'
    lab.set_trap(refuse, anyones=True)
    with lab.running("--nodelist=n1"):
        faults.bump(lab.tree("n1"), RAIL, "symbol_error", 5000)
    lab.drain("n2", "Epilog error")
    assert (lab.drained()["n1"], lab.reservations()) == ("Epilog error", ["gate-claim-link.errors-n1"])

    assert [(node, result) for node, (result, _) in lab.sweep("--drained").items()] == [("n1", "resumed")]
    assert (lab.drained(), lab.leftovers()) == ({"n2": "Epilog error"}, [])


def test_release_lets_go_of_no_node_that_is_not_held(lab):
    assert "n2 is not held" in lab.run_sweep("release", "n2", check=False).stderr
