"""A job meets a bad node."""

import json

import pytest

from tests.lab import faults
from tests.lab.gated import RAIL, decode
from tests.lab.slurm import USER, wait_for

pytestmark = pytest.mark.slurm

WHERE = 'echo "$SLURM_JOB_NODELIST"'


def hostnames(lab, nodelist):
    return lab.run("scontrol", "show", "hostnames", nodelist).stdout.split()


def test_a_batch_job_never_starts_beside_a_bad_second_node_and_runs_elsewhere(lab):
    with lab.at_prolog(WHERE, "--nodes=2", prologs=2, user=USER) as job:
        first = lab.job(job, "BatchHost")
        (bad,) = set(hostnames(lab, lab.job(job, "NodeList"))) - {first}
        faults.narrow(lab.tree(bad), RAIL)

    # A held job would never end.
    assert lab.wait_job(job) == "COMPLETED"
    (only_run,) = lab.output(job).splitlines()
    assert bad not in hostnames(lab, only_run)
    assert lab.job(job, "RestartCnt") == "1"
    assert [event.node for event in lab.events("prolog", "1")] == [bad]

    ((node, reason),) = lab.drained().items()
    assert node == bad
    assert reason.startswith(f"gate:pcie.width mlx5_0 at={RAIL} rail=0 got=x8 want=x16 by=prolog job={job} ")

    comment = lab.job(job, "AdminComment")
    assert bad in comment and "pcie.width" in comment and "\n" not in comment
    assert decode(reason)["id"] in json.dumps(lab.history(bad, "--job", job))

    (row,) = json.loads(lab.report("--json"))["nodes"]
    expected = {"node": bad, "state": "idle+drain", "owner": "gate", "reason": reason, "check": "pcie.width"}
    assert {key: row[key] for key in expected} == expected


@pytest.mark.parametrize("command", ["srun", "salloc"])
def test_an_interactive_job_fails_cleanly_and_its_owner_reads_why(lab, command):
    lab.configure(cancel_refused=True)
    faults.port_down(lab.tree("n2"), RAIL)
    done = lab.run(command, "--nodes=2", "--nodelist=n1,n2", "echo", "started", user=USER, check=False)

    assert done.returncode != 0
    assert done.stdout == ""
    assert f"{command}: slurm-gate: node n2 failed link.state before the job started" in done.stderr
    wait_for(lambda: not lab.run("squeue", "-h").stdout, "the queue to empty")
    assert decode(lab.node("n2").reason)["check"] == "link.state"
    assert list(lab.drained()) == ["n2"]
    assert "Traceback" not in lab.complaints()
    assert lab.events("prolog", "1") == []  # slurmd would report that for minutes


@pytest.mark.parametrize("bad", [("n2",), ("n1", "n2")])
def test_a_script_that_cannot_be_requeued_is_cancelled_before_it_starts(lab, bad):
    lab.configure(cancel_refused=True)
    with lab.at_prolog(WHERE, "--nodes=2", "--nodelist=n1,n2", "--no-requeue", prologs=2, user=USER) as job:
        for node in bad:
            faults.narrow(lab.tree(node), RAIL)

    assert lab.wait_job(job) == "CANCELLED"
    assert [event.status for event in lab.events("prolog")] == ["0", "0"]
    assert (lab.output(job), tuple(lab.drained())) == ("", bad)
    assert "pcie.width" in lab.job(job, "AdminComment")


# The last task has the array's own id, and scancel does not know the others by theirs.
@pytest.mark.parametrize("spared, refused", [(1, 2), (2, 1)])
def test_only_the_refused_task_of_an_array_is_cancelled(lab, spared, refused):
    lab.configure(cancel_refused=True)
    faults.narrow(lab.tree("n2"), RAIL)
    array = lab.submit("sleep 600", "--array=1-2", "--no-requeue", "--hold")
    for task, node in sorted({spared: "n1", refused: "n2"}.items()):
        lab.run("scontrol", "update", f"jobid={array}_{task}", f"reqnodelist={node}")
    lab.run("scontrol", "release", array)

    wait_for(lambda: len(lab.events("prolog")) == 2, "both prologs")
    assert lab.events("prolog", "1") == []
    left = f"{array}_{spared} RUNNING\n"
    wait_for(lambda: lab.run("squeue", "-h", "-o%i %T").stdout == left, "the refused task to end")


def test_a_heterogeneous_srun_is_cancelled_whole(lab):
    lab.configure(cancel_refused=True)
    faults.narrow(lab.tree("n2"), RAIL)
    done = lab.run("srun", "--nodelist=n1", ":", "--nodelist=n2", "echo", "started", user=USER, check=False)

    wait_for(lambda: not lab.run("squeue", "-h").stdout, "the queue to empty")
    assert (done.returncode != 0, done.stdout, lab.events("prolog", "1")) == (True, "", [])


@pytest.mark.parametrize("together", [True, False], ids=["together", "one-after-the-drain"])
def test_two_jobs_that_meet_the_same_bad_node_both_move_on(lab, together):
    lab.drain("n[2-4]", "so that both jobs get n1")
    faults.narrow(lab.tree("n1"), RAIL)
    with lab.at_prolog(WHERE) as second:
        with lab.at_prolog(WHERE) as first:
            lab.resume("n[2-4]")
        if not together:
            wait_for(lambda: lab.events("prolog", job=first), "the first prolog")

    for job in (first, second):
        assert lab.wait_job(job) == "COMPLETED"
        assert lab.output(job) in ("n2\n", "n3\n", "n4\n")
    assert list(lab.drained()) == ["n1"]
    assert decode(lab.node("n1").reason)["job"] in ((first, second) if together else (first,))


def test_an_admins_reason_survives_and_the_job_still_moves_on(lab):
    with lab.at_prolog(WHERE) as job:
        bad = lab.job(job, "NodeList")
        faults.narrow(lab.tree(bad), RAIL)
        lab.drain(bad, "fan 3, ticket 4711")

    assert lab.wait_job(job) == "COMPLETED"
    (only_run,) = lab.output(job).splitlines()
    assert only_run != bad
    lab.healthcheck(bad)
    assert lab.drained() == {bad: "fan 3, ticket 4711"}
    (row,) = json.loads(lab.report("--json"))["nodes"]
    assert (row["owner"], row["reason"], row["check"]) == ("other", "fan 3, ticket 4711", None)
