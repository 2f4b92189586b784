"""One task of a job array meets a bad node, on real Slurm."""

import pytest

from tests.lab import faults
from tests.lab.gated import RAIL, GatedCluster
from tests.lab.slurm import wait_for

pytestmark = pytest.mark.slurm


def test_the_task_that_has_the_arrays_own_id_is_requeued_alone():
    with GatedCluster(nodes=2) as lab:
        faults.narrow(lab.tree("n2"), RAIL)
        lab.drain("n2", "so that the first task gets n1")
        array = lab.submit("touch started; sleep 600", "--array=1-2", "--exclusive")
        wait_for((lab.work / "started").exists, "the first task")
        lab.resume("n2")
        wait_for(lambda: lab.events("prolog", "1", array), "the last task to be refused")

        listing = lab.run("squeue", "-h", "-r", "-O", "arraytaskid:|,restartcnt:|,admin_comment:").stdout
        first, last = sorted(line.strip().split("|") for line in listing.splitlines())
        assert (first[1], "slurm-gate" in first[2]) == ("0", False)
        assert (last[1], "slurm-gate" in last[2]) == ("1", True)
