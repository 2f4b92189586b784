"""The sweep under slurmdbd: enforced associations, the limits of a QOS, and preemption by QOS."""

import json
import re
import time
from contextlib import contextmanager

import pytest

from gate.scheduler.accounting import accounting
from gate.scheduler.commands import Commands
from tests.lab.accounted import AccountedCluster
from tests.lab.slurm import USER, wait_for
from tests.lab.swept import HEAD, cluster_fixture

pytestmark = [pytest.mark.slurm, pytest.mark.system]
shared_lab = cluster_fixture(2, AccountedCluster)

QUICK = '[sweep]\nskip = ["latency", "all-rails"]\n'


@contextmanager
def normal_qos(lab, **limits):
    lab.manage("modify qos normal set " + " ".join(f"{key}={value}" for key, value in limits.items()))
    try:
        yield
    finally:
        lifted = {
            key: "" if key == "Preempt" else "".join(str(value).rpartition("=")[:2]) + "-1"
            for key, value in limits.items()
        }
        lab.manage("modify qos normal set " + " ".join(f"{key}={value}" for key, value in lifted.items()))


def test_a_partner_preempts_nobody_by_its_qos(lab):
    reason = lab.drain_by_fault("n1")
    job = lab.occupy(["n2"], "--qos=scavenger")
    with normal_qos(lab, Preempt="scavenger"):
        lab.configure(QUICK + "partner_wait = 2")
        result, why = lab.sweep("--drained")["n1"]
        assert (result, lab.job(job)) == ("untested", "RUNNING")
        assert "a job of qos normal could preempt" in why
        assert "qos normal" in lab.doctor()["sweep.preempts"]

        lab.manage(re.search(r"sacctmgr (.*?)\)", why)[1])
        assert (lab.sweep("--drained")["n1"][0], lab.job(job)) == ("untested", "RUNNING")
        assert sorted(lab.sweep_jobs("qos")) == [("normal",), ("scavenger",), ("scavenger",)]
        lab.manage("modify user root set QOS-=scavenger")
    assert (lab.drained(), lab.leftovers()) == ({"n1": reason}, [])


def test_a_limit_that_leaves_no_way_is_named_before_any_fence(lab):
    lab.drain_by_fault("n1")
    for key, value in (("MaxTRES", "gres/gpu=1"), ("MaxJobsPerUser", 0)):
        with normal_qos(lab, **{key: value}):
            result, why = lab.sweep("--drained")["n1"]
            assert (result, f"qos normal has {key}={value}" in why, lab.changes()) == ("untested", True, [])
            assert key in lab.doctor()["sweep.refused"]


def test_a_limit_that_shows_only_in_the_queue_is_named_without_the_wait(lab):
    reason = lab.drain_by_fault("n1")
    with normal_qos(lab, MinTRES="node=2"):
        result, why = lab.sweep("--drained")["n1"]
    assert (result, "QOSMinNode" in why, lab.drained(), lab.leftovers()) == (
        "untested",
        True,
        {"n1": reason},
        [],
    )


def test_the_sweep_takes_the_account_that_the_partition_allows_and_keeps_to_the_qos(lab, monkeypatch):
    lab.configure(QUICK)
    lab.drain_by_fault("n1")
    lab.set_partition("main", "AllowAccounts=science")
    result, why = lab.sweep("--drained")["n1"]
    assert (result, "AllowAccounts=science" in why, lab.changes()) == ("untested", True, [])

    lab.manage("add user root account=science")  # as the sweep has advised
    with normal_qos(lab, MaxWall=10, MaxTRESPerNode="mem=1G"):
        assert lab.sweep("--drained")["n1"][0] == "resumed"
    assert lab.sweep_jobs("account", "timelimit", "minmemory") == [("science", "10:00", "1G")] * 2

    monkeypatch.setenv("SLURM_CONF", lab.env["SLURM_CONF"])
    found = accounting(Commands(None, 40), "lab").associations
    assert [(each.account, each.parents) for each in found] == [("root", ()), ("science", ("root",))]
    lab.set_partition("main", "AllowAccounts=ALL")


def test_the_history_lists_a_node_on_which_several_users_jobs_fail(lab):
    held = []

    def run(user, node, status, times=3):
        """All wait in the queue first, since a job that is submitted after a failure counts as a retry."""
        options = ("--hold", "-o/dev/null", f"-N{node.count(',') + 1}", f"-w{node}")
        held.extend(lab.submit(f"exit {status}", *options, user=user) for _ in range(times))

    def history(jobs):
        lab.run("scontrol", "release", ",".join(held))
        held.clear()

        def complete():
            # The record of a job's end can reach slurmdbd before that of its start, which has its partition.
            rows = lab.run("sacct", "-nXP", "-u", f"{USER},daemon,bin", "-o", "partition,end").stdout
            if len(re.findall(r"^main\|\d", rows, re.M)) < earlier + jobs:
                return None
            found = json.loads(lab.command("gate-report", "--since", since(), "--json", node=HEAD).stdout)
            return found["accounting"]["jobs"] >= jobs and found["accounting"]

        return wait_for(complete, "slurmdbd to have the jobs")

    def since():
        return f"{time.time() - start:.1f}s"

    lab.configure(QUICK)
    lab.manage("add user daemon,bin account=science")
    earlier = len(lab.run("sacct", "-nXP", "-u", USER, "-o", "jobid").stdout.split())
    start = time.time() - 1
    assert lab.sweep("--nodes", "n[1-2]")["n1"][0] == "passed"
    run(USER, "n1", 0)
    run(USER, "n2", 1, times=4)
    run("daemon", "n1,n2", 1, times=1)
    found = history(8)
    assert (found["users"], found["nodes"]) == (2, [])

    for user in ("daemon", "bin"):
        run(user, "n1", 0)
        run(user, "n2", 1)
    assert history(20)["nodes"] == [{"node": "n2", "jobs": 11, "failed": 11, "expected": 1, "users": 3}]
    assert lab.drained() == {}
