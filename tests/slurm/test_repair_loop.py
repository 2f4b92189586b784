import re

import pytest

from tests.lab import repair_loop
from tests.lab.slurm import USER, wait_for
from tests.lab.workload import SCRIPT, WHOLE_NODE, Workload

pytestmark = pytest.mark.slurm


@pytest.fixture(scope="module")
def lab():
    with repair_loop.cluster() as lab:
        yield lab


def test_a_node_that_was_off_for_its_repair_is_resumed_and_no_job_is_harmed(lab):
    assert repair_loop.play(lab) == []


def test_that_cluster_does_limit_memory_and_preempt_and_the_harm_shows(lab):
    assert re.search(r"MaxMemPerCPU += 2000", lab.run("scontrol", "show", "config").stdout)
    users = Workload(lab)
    starts = users.starts_on("n1")
    victim = users.submit(f"{SCRIPT}; sleep 300", "--nodelist=n1")
    wait_for(lambda: users.starts_on("n1") > starts, "the job to start")
    lab.wait_job(lab.submit("true", *WHOLE_NODE, "--partition=urgent", "--nodelist=n1", user=USER))
    logged, counted = users.harm()
    assert f"preempted JobId={victim} " in logged
    assert counted.startswith(f"job {victim} is ")
