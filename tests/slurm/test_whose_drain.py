"""Slurm edits, replaces and writes reasons itself, and a repaired node still comes back."""

import json
import time

import pytest

from tests.lab import faults
from tests.lab.gated import RAIL
from tests.lab.slurm import USER, wait_for, write_script
from tests.lab.swept import HEAD, SweptCluster, cluster_fixture

pytestmark = pytest.mark.slurm

TOO_FEW = "gres/gpu count reported lower than configured (1 < 2)"


class RebootingCluster(SweptCluster):
    """Its RebootProgram is a stand-in that does nothing; the test restarts the node's slurmd."""

    def edit_conf(self, text):
        program = write_script(self.folder / "standin-reboot", "")
        return f"{text}RebootProgram={program}\nResumeTimeout=600\nReturnToService=2\n"

    def reboot(self, node):
        # Slurm counts in seconds, and takes a boot in the second of the request for the one that it asked for.
        booted = time.time()
        wait_for(lambda: time.time() > booted + 2, "Slurm's clock to pass the last boot")
        self.run("scontrol", "reboot", node)
        wait_for(lambda: "reboot_issued" in self.node(node).state, "Slurm to issue the reboot")
        self.stop_slurmd(node)
        self.slurmd[node] = self._spawn("slurmd", "-D", "-b", "-N", node)
        wait_for(lambda: self.node(node).state == "idle+drain", "the node to return")


shared_lab = cluster_fixture(kind=RebootingCluster)


def entry(lab, node):
    (row,) = json.loads(lab.command("gate-report", node, "--json", node=HEAD).stdout)["nodes"]
    return row


def results(lab):
    return {node: result for node, (result, _) in lab.sweep("--drained").items()}


def test_a_node_that_slurm_has_rebooted_twice_is_resumed(lab):
    reason = lab.drain_by_fault("n1")
    lab.reboot("n1")
    assert lab.drained()["n1"] == f"{reason} : reboot issued"
    lab.reboot("n1")
    assert lab.drained()["n1"] == ("reboot issued" if lab.release == 22 else f"{reason} : reboot issued")
    assert (results(lab), lab.drained(), lab.leftovers()) == ({"n1": "resumed"}, {}, [])


def test_a_replaced_reason_is_the_gates_only_where_its_own_was_seen_last(lab):
    """This lab's slurmd do not validate their GPUs, so the test writes Slurm's words."""
    reason = lab.drain_by_fault("n1")
    lab.drain_by_fault("n2")
    lab.drain("n2", f"{reason} : RMA 4711")
    lab.healthcheck("n2")
    lab.drain("n3", "fan 3")
    lab.command("gate-report", "--refresh", node=HEAD)
    lab.drain("n[1-3]", TOO_FEW)
    assert [entry(lab, node)["owner"] for node in ("n1", "n2", "n3")] == ["gate", "other", "other"]
    assert "over a person's, which was: fan 3" in entry(lab, "n3")["replaced"]
    assert (results(lab), lab.drained()) == ({"n1": "resumed"}, {"n2": TOO_FEW, "n3": TOO_FEW})


def test_a_node_that_no_sweep_has_seen_is_asked_once_whose_drain_it_was(lab):
    lab.drain_by_fault("n1")
    lab.drain("n[1-2]", TOO_FEW)
    assert results(lab) == {"n1": "resumed", "n2": "untested"}
    writes = lab.writes()
    assert (results(lab), lab.writes(), lab.drained()) == ({}, writes, {"n2": TOO_FEW})
    assert "the gate saw none of its own" in entry(lab, "n2")["replaced"]


@pytest.mark.parametrize("diskless", [False, True])
def test_an_epilog_error_stays_the_gates_when_the_node_is_switched_off(lab, diskless):
    lab.set_trap('case "$SLURMD_NODENAME $*" in n1*state=drain*) exit 1;; esac', anyones=True)
    with lab.running("--nodelist=n1"):
        faults.bump(lab.tree("n1"), RAIL, "symbol_error", 5000)
    lab.drain("n[1-2]", "Epilog error : Not responding")
    lab.run("rm", "-r", lab.state_dir("n1") / ("" if diskless else "journal"))
    assert (results(lab), list(lab.drained()), lab.leftovers()) == ({"n1": "resumed"}, ["n2"], [])


def test_a_node_in_someones_reservation_is_untested_and_the_report_says_how_to_lift_that(lab):
    lab.drain_by_fault("n1")
    words = "reservationname=theirs starttime=now duration=60 users=daemon nodes=n1 flags=maint"
    lab.run("scontrol", "create", "reservation", *words.split())
    assert results(lab) == {"n1": "untested"}
    assert entry(lab, "n1")["next"].startswith("Let the sweep test it: it is in reservation theirs")
    lab.run("scontrol", "delete", "reservationname=theirs")
    wait_for(lambda: lab.node("n1").state == "idle+drain", "the reservation to end")
    assert results(lab) == {"n1": "resumed"}


def test_two_nodes_that_refused_one_srun_end_in_service():
    with SweptCluster(nodes=3) as lab:
        broken = [faults.narrow(lab.tree(node), RAIL) for node in ("n1", "n2")]
        # Without cancel_refused, Slurm may start the tasks before it kills them, and a short one would succeed.
        done = lab.run("srun", "--nodes=2", "--nodelist=n1,n2", "sleep", "600", user=USER, check=False)
        assert done.returncode and "failed pcie.width before the job started" in done.stderr
        wait_for(lambda: len(lab.drained()) == 2 and not lab.run("squeue", "-h").stdout, "both to refuse")
        reasons = lab.drained()
        for fault in broken:
            fault.undo()
        lab.resume("n[1-2]")
        ((node, reason),) = wait_for(lab.drained, "slurmd to report the failure again").items()
        assert reason in ("Prolog error", reasons[node])  # 24.11 may have kept the old one
        # slurmd would go on until the controller forgets the job, minutes later.
        lab.slurmd[node].kill()
        wait_for(lambda: not lab.slurmd[node].is_running(), "slurmd to end")
        lab.start_slurmd(node)
        lab.configure("[sweep]\nhold_drains = 2")
        assert (results(lab), lab.drained(), lab.leftovers()) == ({node: "resumed"}, {}, [])
