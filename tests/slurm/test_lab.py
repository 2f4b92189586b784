"""The private cluster itself, and what the gate assumes of Slurm."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.lab.slurm import USER, Cluster, wait_for

pytestmark = pytest.mark.slurm

ABANDON_A_CLUSTER = """
import sys
from tests.lab.slurm import Cluster, wait_for
with Cluster(nodes=1) as cluster:
    job = cluster.submit("echo started; sleep 600")
    wait_for(lambda: cluster.output(job), "the job")
    with cluster.stalled():
        print(cluster.folder, flush=True)
        sys.stdin.read()
"""


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("killed", [False, True], ids=["left", "killed"])
def test_no_process_outlives_the_owner_of_a_cluster(killed):
    argv = [sys.executable, "-c", ABANDON_A_CLUSTER]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, cwd=Path(__file__).parents[2], **pipes) as owner:
        folder = Path(owner.stdout.readline().strip())
        started = psutil.Process(owner.pid).children(recursive=True)
        assert {"munged", "slurmctld", "slurmd", "slurmstepd"} <= {process.name() for process in started}
        if killed:
            owner.kill()
    wait_for(lambda: not any(map(alive, started)), "the cluster to end")
    wait_for(lambda: not folder.exists(), "its folder to go")


def test_a_user_runs_a_job_beside_nodes_that_are_only_declared():
    with Cluster(nodes=2, declared=3) as cluster:
        job = cluster.submit("srun id -un", "--nodes=2", "--nodelist=n1,n2", user=USER)
        assert cluster.wait_job(job) == "COMPLETED"
        assert cluster.output(job).split() == [USER, USER]
        assert sorted(cluster.states()) == ["d1", "d2", "d3", "n1", "n2"]


def test_reservations_are_listed_in_order_of_creation():
    """The cap decides by this order which claims count."""

    def create(name, node, weeks):
        when = [f"starttime=now+{weeks}weeks", "duration=1", "flags=overlap,ignore_jobs,maint"]
        cluster.run(
            "scontrol",
            "create",
            "reservation",
            f"reservationname={name}",
            f"nodes={node}",
            "users=root",
            *when,
        )

    with Cluster(nodes=0, declared=4) as cluster:
        # Neither names, nodes nor start times are in this order, or in its reverse.
        for claim in [("m", "d2", 521), ("z", "d4", 519), ("a", "d1", 522), ("k", "d3", 520)]:
            create(*claim)
        assert cluster.reservations() == ["m", "z", "a", "k"]

        cluster.run("scontrol", "delete", "reservationname=z")
        create("b", "d4", 518)
        create("z", "d4", 519)
        assert cluster.reservations() == ["m", "a", "k", "b", "z"]

        cluster.restart_controller()
        assert cluster.reservations() == ["m", "a", "k", "b", "z"]
