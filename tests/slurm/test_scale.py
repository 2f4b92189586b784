"""gate-sweep scale on real Slurm, whose steps start a real MPI program through PMIx."""

import json
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from gate.probes.nccl_tests import parse
from tests.lab import standins
from tests.lab.slurm import wait_for
from tests.lab.swept import SweptCluster

pytestmark = [pytest.mark.slurm, pytest.mark.system]

OPEN_MPI = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo"}


class MpiCluster(SweptCluster):
    def prepare(self):
        super().prepare()
        self.program = self.folder / "all_reduce_perf"
        source = Path(standins.__file__).with_name("all_reduce_mpi.c")
        subprocess.run(["mpicc", "-o", self.program, source], check=True)
        for node in self.nodes:
            (self.folder / "tmp" / node).mkdir(parents=True)
        half = len(self.nodes) // 2
        switches = (
            f"SwitchName=left Nodes={','.join(self.nodes[:half])}",
            f"SwitchName=right Nodes={','.join(self.nodes[half:])}",
            "SwitchName=top Switches=left,right",
        )
        (self.folder / "topology.conf").write_text("\n".join(switches) + "\n")

    def edit_conf(self, text):
        return f"{text}TmpFS={self.folder}/tmp/%n\nTopologyPlugin=topology/tree\n"

    @property
    def sweep_env(self):
        return {**super().sweep_env, **OPEN_MPI}

    def use_mpi(self, mpi):
        self.configure(f'[sweep]\nmpi = "{mpi}"\ntools = {{ all_reduce_perf = "{self.program}" }}')

    def set_figure(self, node, device, gbytes):
        (self.tools / f"{node}.{device}").write_text(str(gbytes))

    def ranks(self):
        return [each for each in psutil.process_iter(["exe"]) if each.info["exe"] == str(self.program)]

    def scale(self, *argv):
        done = self.run_sweep("scale", "--json", *argv, check=False)
        assert done.stdout, done.stderr
        return done.returncode, json.loads(done.stdout)


@pytest.fixture(scope="module")
def shared_lab():
    with MpiCluster(nodes=4) as lab:
        yield lab


@pytest.fixture
def lab(lab):
    lab.use_mpi("pmix")
    yield lab
    assert lab.leftovers() == []


def test_healthy_nodes_hold_up_and_are_left_as_they_were(lab):
    lab.run("scontrol", "update", "nodename=n2", "state=drain", "reason=new node")
    status, document = lab.scale("n[1-4]")
    assert (status, document["first_slow"], document["blamed"]) == (0, None, []), document
    assert [(size["nodes"], size["groups"]) for size in document["sizes"]] == [(2, 2), (4, 1)]
    assert (document["leaves"], document["notes"]) == ("slurm", [])
    assert lab.drained() == {"n2": "new node"}


def test_a_slow_node_becomes_a_suspect_and_the_printed_line_shows_its_loss(lab):
    lab.set_figure("n3", "mlx5_1", 20)
    reservation = ("reservationname=burn-in", "nodes=n[1-4]", "users=root", "starttime=now", "duration=60")
    lab.run("scontrol", "create", "reservation", *reservation)
    status, document = lab.scale("n[1-4]", "--reservation", "burn-in")
    assert (status, document["first_slow"], document["blamed"]) == (1, 2, ["n3"]), document
    [loss] = document["losses"]
    assert (loss["rails"], len(loss["run"]["nodes"])) == (["1"], 2)
    env = {**OPEN_MPI, "HOME": str(lab.folder), standins.VARIABLE: str(lab.tools)}
    assert parse(lab.run("sh", "-c", loss["srun"], env=env).stdout).largest.bus_bandwidth == 20
    lab.run("scontrol", "delete", "reservationname=burn-in")
    wait_for(lambda: "suspect   n3" in lab.run_sweep("--dry-run").stdout, "n3 to be planned as a suspect")
    assert lab.drained() == {}


def test_a_hang_is_a_result(lab):
    for device in ("mlx5_0", "mlx5_1"):
        lab.set_figure("n1", device, 0)
    status, document = lab.scale("n[1-2]", "--deadline", "1s")
    assert (status, document["first_slow"], document["blamed"]) == (1, 2, []), document
    assert document["losses"][0]["run"]["failure"] == "it hung, and was stopped after 1 s"
    assert not lab.ranks()


def test_an_interrupted_search_blames_nobody_and_leaves_no_rank(lab):
    lab.set_figure("n1", "mlx5_0", 0)
    with lab.sweeping("scale", "n[1-2]") as process:
        wait_for(lambda: len(lab.ranks()) == 2, "the ranks to start")
        process.send_signal(signal.SIGTERM)
        document = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, document["stopped"], document["sizes"]) == (130, "it was interrupted", [])
    wait_for(lambda: not lab.ranks(), "the ranks to end")


def test_ranks_that_do_not_find_each_other_are_no_finding(lab):
    lab.use_mpi("none")
    status, document = lab.scale("n[1-2]")
    assert (status, document["losses"]) == (2, [])
    assert "[sweep] mpi" in document["stopped"]
