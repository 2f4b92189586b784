"""Remedies on real daemons. RebootProgram and nvidia-smi are stand-ins."""

import json
import re
import shutil
import sys

import pytest

from tests.lab import faults
from tests.lab.gated import GPU
from tests.lab.rebooting import IN_USE, SHIPPED_REMEDIES, RemediedCluster, attempts, install_nvidia_smi
from tests.lab.slurm import USER
from tests.lab.swept import HEAD, cluster_fixture

pytestmark = pytest.mark.slurm

shared_lab = cluster_fixture(nodes=1, kind=RemediedCluster)


def tick(lab):
    """What the timer runs each minute."""
    return lab.sweep("--drained", "--every", "10m").get("n1")


def dry_run(lab):
    return lab.run_sweep("--drained", "--dry-run").stdout


def test_a_failed_reset_leads_to_a_reboot_that_keeps_the_drain_and_then_to_a_job(lab):
    lab.configure(SHIPPED_REMEDIES)
    lab.record_nvml("n1")
    resets = install_nvidia_smi(lab, f"cat >{lab.work}/fault; echo '{IN_USE}'; exit 255")
    assert tick(lab) is None
    with lab.running():
        faults.xid(lab.tree("n1"), GPU, 119)
        lab.healthcheck("n1")
        reason = lab.drained()["n1"]
        assert lab.sweep("--drained")["n1"] == ("untested", "its jobs have not ended")
        assert "remedy    n1: a GPU reset for gpu.xid, if the fault stays" in dry_run(lab)

    assert tick(lab)[1].endswith(f"{IN_USE}; it is rebooting, and a later sweep tests it")
    assert resets() == [f"--gpu-reset -i {GPU}"]
    assert json.loads((lab.work / "fault").read_text())["observed"] == "Xid119"
    job = lab.submit("echo started", user=USER)
    lab.go_down("n1")
    assert (tick(lab), lab.drained()) == (None, {"n1": f"{reason} : reboot issued"})
    assert re.search(r"^tried +n1 at \S+: a reboot has begun$", dry_run(lab), re.M)

    shutil.rmtree(lab.state_dir("n1"))  # it has no disk
    lab.boot("n1")
    lab.wait_up("n1")
    assert ("n1" in lab.drained(), lab.output(job)) == (True, "")
    assert tick(lab) == ("resumed", "gpu.xid proven gone")
    lab.wait_job(job, ["COMPLETED"])
    assert (attempts(lab, "n1"), lab.leftovers()) == ([("reset", "failed"), ("reboot", "done")], [])


def test_a_node_that_refuses_its_config_is_not_rebooted(lab):
    python, typo = lab.work / "python", lab.work / "typo.toml"
    typo.write_text("max_draind = 1\n")
    python.write_text(f'#!/bin/sh\nGATE_CONFIG={typo} exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    lab.configure(f'[sweep]\npython = "{python}"\n{SHIPPED_REMEDIES}')
    lab.record_nvml("n1")
    lab.healthcheck("n1")
    faults.xid(lab.tree("n1"), GPU, 119)
    lab.healthcheck("n1")
    result, why = lab.sweep("--drained")["n1"]
    assert (result, "max_draind" in why, attempts(lab, "n1")) == ("untested", True, [])
    assert f"set python under [sweep] if {python} is" in why
    assert "max_draind" in lab.command("gate-report", "n1", node=HEAD).stdout
