"""No user's job lands on a node under test, and a person's word stands, whatever happens to the sweep."""

import json
import signal

import pytest

from tests.lab.slurm import USER, wait_for
from tests.lab.swept import ClusterWithGres, cluster_fixture, results

pytestmark = pytest.mark.slurm
shared_lab = cluster_fixture(3, ClusterWithGres)

# Each kill comes just before a call, and so just after the one before it: (pattern, which of its matches).
STEPS = [
    ("*create*", 1),
    ("*undrain*", 1),
    ("*--job-name*", 1),
    ("*state=drain*", 1),
    ("*--job-name*", 2),
    ("*undrain*", 2),
]


def kill_at(lab, pattern, nth):
    count = lab.work / "matches"
    count.write_text("")
    strike = f'echo >>{count}; [ "$(wc -l <{count})" -lt {nth} ] || {{ kill -9 $PPID; exit 1; }}'
    lab.set_trap(f'case "$0 $*" in {pattern}) {strike};; esac')
    assert lab.run_sweep("--drained", check=False).returncode == -signal.SIGKILL
    lab.set_trap("")


def no_sweep_job(lab):
    return "gate-sweep" not in lab.run("squeue", "-h", "-o%j").stdout


def let_the_scheduler_run(lab):
    lab.wait_job(lab.submit("true", "--nodelist=n3"))


def clear_up(lab):
    """The next sweep. Its node is in no profile for now, so that it does nothing else."""
    learned = lab.config.read_text()
    lab.config.write_text(f'slurm_bin = "{lab.spy_bin}"\n[fleet]\nfetch = false')
    lab.sweep("--drained")
    lab.config.write_text(learned)


def test_a_queued_job_never_lands_on_the_fenced_node_wherever_the_sweep_is_killed(lab):
    reason = lab.drain_by_fault("n1")
    waiting = lab.submit("true", "--nodelist=n1", user=USER)
    for step in STEPS:
        kill_at(lab, *step)
        wait_for(lambda: no_sweep_job(lab), "the sweep's jobs to end by themselves")
        if not lab.node("n1").drained:
            let_the_scheduler_run(lab)
        assert (lab.job(waiting), lab.events("prolog", "waiting", waiting)) == ("PENDING", []), step

        clear_up(lab)
        assert (lab.drained(), lab.leftovers()) == ({"n1": reason}, []), step
        assert lab.query("SELECT * FROM fences") == []

    # By now the node has its proof, and only the reservation is in the job's way.
    kill_at(lab, "*delete*", 1)
    assert "Leftover of a killed sweep" in lab.command("gate-report", node="head").stdout
    assert json.loads(lab.run_sweep("--drained", "--json").stdout)["cleared"] == [
        "reservation gate-sweep-pcie.width-n1"
    ]
    assert (lab.wait_job(waiting), lab.drained(), lab.leftovers()) == ("COMPLETED", {}, [])


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_sweep_that_ends_during_a_test_frees_the_partner_and_leaves_no_tool(lab, how):
    reason = lab.drain_by_fault("n1")
    with lab.holding_tools("n1") as started, lab.sweeping("--drained") as sweep:
        started()
        tool = lab.tool_processes()[0].environ()
        assert (tool["SLURM_STEP_GPUS"], tool["SLURM_CPUS_ON_NODE"]) == ("0,1", "4")
        sweep.send_signal(how)
        sweep.wait()
        wait_for(lambda: no_sweep_job(lab) and not lab.tool_processes(), "the jobs and tools to end")
    assert lab.drained() == {"n1": reason}
    assert lab.leftovers() == ([] if how == signal.SIGTERM else ["gate-sweep-pcie.width-n1"])


def test_a_fence_is_undone_even_when_the_database_is_lost(lab):
    lab.drain_by_fault("n1")
    kill_at(lab, "*--job-name*", 1)
    lab.database.unlink()
    clear_up(lab)
    assert (lab.drained()["n1"].split()[0], lab.leftovers()) == ("gate:pcie.width", [])


def test_a_node_that_an_admin_resumed_after_a_kill_is_not_drained_again(lab):
    lab.drain_by_fault("n1")
    kill_at(lab, "*--job-name*", 2)
    lab.resume("n1")
    clear_up(lab)
    assert (lab.drained(), lab.leftovers()) == ({}, [])


@pytest.mark.parametrize("state", ["drain", "down"])
def test_an_admins_word_during_the_test_stays(lab, state):
    lab.drain_by_fault("n1")
    with lab.sweeping("--drained") as sweep:
        with lab.holding_tools("n1") as started:
            started()
            lab.run("scontrol", "update", "nodename=n1", f"state={state}", "reason=smells of smoke")
        assert results(sweep.communicate()[0])["n1"][0] != "resumed"
    assert (lab.drained(), lab.leftovers()) == ({"n1": "smells of smoke"}, [])
    assert ("down" in lab.node("n1").state) == (state == "down")
    lab.run("scontrol", "update", "nodename=n1", "state=resume")
    lab.wait_registered()


def test_a_persons_node_is_tested_on_request_and_keeps_their_reason(lab):
    reason = '"new cable", ask Ops'
    lab.drain("n1", f'"{reason}"')
    assert lab.sweep("--drained") == {}
    assert lab.sweep("--nodes", "n1")["n1"][0] == "passed"
    assert (lab.drained(), lab.leftovers()) == ({"n1": reason}, [])


def test_a_node_in_someones_maintenance_is_left_alone(lab):
    lab.drain_by_fault("n1")
    words = "reservationname=work nodes=n1 users=root starttime=now duration=60 flags=maint,ignore_jobs"
    lab.run("scontrol", "create", "reservation", *words.split())
    assert lab.sweep("--drained")["n1"][0] == "untested"
    assert lab.writes() == []


def test_a_partners_job_leaves_the_queue_after_a_kill_and_after_its_wait(lab):
    reason = lab.drain_by_fault("n1")
    lab.wait_job(lab.submit("sleep 600", "--nodelist=n[2-3]"), ["RUNNING"])
    with lab.sweeping("--drained"):
        queued = lab.wait_queued_partner()
    lab.configure("[sweep]\npartner_wait = 2")
    output = lab.run_sweep("--drained", "--json").stdout
    assert f"job {queued}" in json.loads(output)["cleared"]
    assert "no healthy partner: its job did not start" in results(output)["n1"][1]
    assert (lab.drained(), lab.leftovers()) == ({"n1": reason}, [])
