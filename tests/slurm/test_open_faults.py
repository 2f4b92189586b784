"""On real Slurm, a fault ends by proof or by a person's resume, and the job's owner is told."""

import shutil

import pytest

from tests.lab import faults
from tests.lab.gated import GPU, RAIL, decode
from tests.lab.slurm import USER, wait_for
from tests.lab.swept import cluster_fixture

pytestmark = pytest.mark.slurm

shared_lab = cluster_fixture()
WHERE = 'echo "$SLURM_JOB_NODELIST"'


def test_a_job_whose_prolog_comes_long_after_the_drain_moves_on(lab):
    with lab.at_prolog(WHERE, user=USER) as job:
        node = lab.job(job, "NodeList")
        lab.record_nvml(node)
        faults.xid(lab.tree(node), GPU, 48)
        lab.healthcheck(node)
        ledger = lab.state_dir(node) / "ledger.json"
        ledger.write_text(ledger.read_text().replace('"drained_at":1', '"drained_at":'))
    assert (lab.wait_job(job), lab.output(job) != f"{node}\n") == ("COMPLETED", True)
    assert "no reboot or GPU reset since Xid48" in lab.sweep("--drained")[node][1]


@pytest.mark.parametrize("saved", [False, True])
def test_a_drain_is_written_again_only_if_the_controller_has_lost_it(lab, tmp_path, saved):
    spool = lab.folder / "spool/controller"
    lab.stop_controller()
    shutil.copytree(spool, tmp_path / "before")
    lab.start_controller()
    lab.wait_registered()
    faults.xid(lab.tree("n1"), GPU, 48)
    lab.healthcheck("n1")
    if saved:
        lab.restart_controller()
        lab.wait_registered()
        lab.resume("n1")
    else:
        # A kill loses the drain only by luck, so the files are put back as they were.
        lab.kill_controller()
        shutil.copytree(tmp_path / "before", spool, dirs_exist_ok=True)
        lab.start_controller()
    lab.wait_registered()
    assert lab.drained() == {}
    lab.healthcheck("n1")
    assert [decode(reason)["got"] for reason in lab.drained().values()] == ([] if saved else ["Xid48"])
    assert len(lab.leftovers()) == (not saved)


def test_a_pass_closes_the_errors_of_a_cable_that_an_admin_has_changed(lab):
    with lab.running("--nodelist=n1"):
        faults.bump(lab.tree("n1"), RAIL, "symbol_error", 5000)
        lab.drain("n1", "cable 4711")
    assert lab.sweep("--nodes", "n1")["n1"][0] == "passed"
    assert lab.drained() == {"n1": "cable 4711"}
    lab.resume("n1")
    assert (lab.wait_job(lab.submit(WHERE, "--nodelist=n1", "--no-requeue")), lab.drained()) == (
        "COMPLETED",
        {},
    )


def test_the_owner_of_a_job_that_starts_over_the_cap_is_told(lab):
    lab.configure(max_drained=0)
    faults.port_down(lab.tree("n1"), RAIL)
    job = lab.submit(WHERE, "--nodelist=n1", user=USER)
    assert lab.wait_job(job) == "COMPLETED"
    assert lab.job(job, "AdminComment").startswith(
        f"slurm-gate: node n1 fails link.state mlx5_0 {RAIL} rail 0"
    )


def test_a_heterogeneous_job_is_requeued_through_its_first_component(lab):
    faults.narrow(lab.tree("n2"), RAIL)
    script = "#SBATCH --nodelist=n1\n#SBATCH hetjob\n#SBATCH --nodelist=n2\nsleep 600"
    job = lab.submit(script, user=USER)
    wait_for(lambda: lab.events("prolog", "1"), "the second component's prolog")
    assert f"n2 scontrol requeue {job}" in lab.calls()
    assert "requeue" not in lab.complaints()
    listing = lab.run("squeue", "-h", "-O", "restartcnt:|,admin_comment:").stdout.splitlines()
    assert [line[:24] for line in listing] == ["1|slurm-gate: node n2 fa"] * 2
