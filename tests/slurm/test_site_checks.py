"""The example site checks on real Slurm: a hung mount before a job, and DCGM in the sweep's job."""

import json
from pathlib import Path

import pytest

from tests.lab.hooked import GPU
from tests.lab.hung_mount import hung_mount
from tests.lab.slurm import USER, wait_for, write_script
from tests.lab.sshd import Sshd
from tests.lab.standins import dcgmi
from tests.lab.swept import HEAD, cluster_fixture

pytestmark = [pytest.mark.slurm, pytest.mark.system]
shared_lab = cluster_fixture(3)

EXAMPLES = Path(__file__).parents[2] / "conf/site-checks"
QUICK = '[report]\nrefresh_deadline = 60\n[sweep]\nskip = ["latency", "all-rails"]\n'


@pytest.fixture
def configure(lab, tmp_path):
    with Sshd(tmp_path) as server:
        yield lambda check: lab.configure(f"[fleet]\n{server.fleet_keys}{QUICK}[[site_checks]]\n{check}")


def report(lab, *argv):
    return " ".join(lab.command("gate-report", *argv, node=HEAD).stdout.split())


def test_a_hung_mount_is_unknown_or_keeps_the_job_away_until_it_is_repaired(lab, configure, tmp_path):
    link = tmp_path / "scratch"
    check = f'name = "scratch"\ncommand = ["{EXAMPLES}/check-mount", "{link}"]\nhooks = ["prolog"]\nnodes = "n1"\n'
    check += 'deadline = 2\nrepair = ["Remount /scratch"]\n'
    with hung_mount(tmp_path / "mount") as mount:
        link.symlink_to(mount)
        configure(check)
        assert lab.wait_job(lab.submit("true", "--nodelist=n1", user=USER)) == "COMPLETED"
        text = report(lab, "n1")
        assert "ago: warn" in text and "site.scratch: check-mount: no answer within 2 s" in text
        assert "site.scratch on n1, which is unknown" in report(lab)

        configure(check + 'on_timeout = "fail"')
        job = lab.submit("true", "--nodelist=n1", user=USER)
        wait_for(lambda: "n1" in lab.drained(), "the drain")
        assert "_of_an_earlier_run_is_still_stuck " in lab.run("sinfo", "-hR", "-o%E").stdout
        lab.wait_job(job, ["PENDING"])
        lab.run("scancel", job)
        text = report(lab, "n1")
        assert "ago: fail" in text and "1. Remount /scratch" in text
    link.unlink()
    link.symlink_to("/proc")
    wait_for(lambda: not lab.run("squeue", "-h").stdout, "an empty queue")
    assert lab.sweep("--drained")["n1"][0] == "resumed"
    assert "ago: pass" in report(lab, "n1")


def test_dcgm_drains_a_node_in_the_patrol_and_is_its_proof(lab, configure, tmp_path):
    dcgmi.install(tmp_path / "n1", dcgmi.report("4"))
    dcgmi.install(tmp_path / "n2", dcgmi.report("4", ("Fail", dcgmi.MISMATCH)), dcgmi.ISOLATE)
    dcgmi.install(tmp_path / "n3", "Error: Unable to start an embedded host engine.", 253)
    tool = write_script(tmp_path / "dcgmi", f'exec {tmp_path}/"$SLURMD_NODENAME" "$@"')
    command = json.dumps([f"{EXAMPLES}/check-dcgm", "--dcgmi", str(tool)])
    configure(
        f'name = "dcgm"\ncommand = {command}\nhooks = ["sweep"]\noutput = "json"\nrepair = "Swap the GPU"'
    )
    results = lab.sweep()
    assert [results[node][0] for node in lab.nodes] == ["passed", "drained", "passed"]
    assert "site.dcgm gave no result: dcgmi ended with status 253" in results["n3"][1]
    assert lab.drained()["n2"].startswith(f"gate:site.dcgm gpu0 at={GPU} got=memory:_error_58 ")
    assert any("--time=36" in call for call in lab.writes())  # job_time, and twice ten minutes
    assert "with site.dcgm unknown" in report(lab, "n3")
    assert "1. Swap the GPU" in report(lab, "n2")

    dcgmi.install(tmp_path / "n2", dcgmi.report("4"))
    result, why = lab.sweep("--drained")["n2"]
    assert result == "resumed" and why.startswith("site.dcgm proven gone")
    assert (lab.drained(), lab.leftovers()) == ({}, [])
