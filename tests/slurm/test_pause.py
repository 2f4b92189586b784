"""`gate pause`, from the head node."""

import json

import pytest

from tests.lab import faults
from tests.lab.gated import RAIL
from tests.lab.slurm import wait_for

pytestmark = pytest.mark.slurm


@pytest.fixture(autouse=True)
def two_bad_nodes(lab):
    lab.configure(cap_retry=0)
    for node in ("n1", "n3"):
        faults.narrow(lab.tree(node), RAIL)


def test_paused_nodes_only_observe_until_the_pause_is_cancelled(lab):
    lab.gate("pause", "n[1-2]", "--for", "2h", node="head")
    (line,) = (line for line in lab.report().splitlines() if "pause" in line.lower())
    assert "n[1-2]" in line

    job = lab.submit("echo ran", "--nodelist=n1")
    assert lab.wait_job(job) == "COMPLETED"
    assert (lab.output(job), lab.job(job, "RestartCnt")) == ("ran\n", "0")
    assert "pcie.width" in json.dumps(lab.history("n1", "--job", job))
    lab.healthcheck("n1", "n3")
    assert list(lab.drained()) == ["n3"]

    lab.gate("pause", "n[1-2]", "--cancel", node="head")
    assert "pause" not in lab.report().lower()
    lab.healthcheck("n1")
    assert list(lab.drained()) == ["n1", "n3"]


def test_cancelling_for_some_nodes_leaves_the_others_paused(lab):
    lab.gate("pause", "n[1-4]", "--for", "2h", node="head")
    lab.gate("pause", "n3", "--cancel", node="head")
    lab.healthcheck("n1", "n3")
    assert list(lab.drained()) == ["n3"]


def test_a_pause_expires_by_itself(lab):
    lab.gate("pause", "n1", "--for", "2s", node="head")
    lab.gate("pause", "n3", "--for", "2h", node="head")
    wait_for(lambda: lab.healthcheck("n1", "n3") or lab.drained(), "the pause to expire")
    assert list(lab.drained()) == ["n1"]
    assert [line for line in lab.report().splitlines() if "pause" in line.lower() and "n1" in line] == []
