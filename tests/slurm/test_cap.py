"""Sixteen nodes that all look bad."""

import json
from collections import Counter

import pytest

from tests.lab import faults
from tests.lab.gated import GPU, RAIL, decode
from tests.lab.machines import gpu_node
from tests.lab.slurm import wait_for

pytestmark = pytest.mark.slurm

NODES = 16
DEFAULT_CAP = 3  # 20 %


@pytest.fixture
def wrong_profile(lab, tmp_path):
    lab.learn(gpu_node(tmp_path / "larger", gpus=3).root)


def drains_by_check(lab):
    return Counter(decode(reason)["check"] for reason in lab.drained().values())


def drains_written(lab):
    return [call for call in lab.calls() if "state=drain" in call.lower()]


def test_a_wrong_profile_on_all_nodes_at_once_drains_only_the_cap(lab, wrong_profile):
    lab.configure(cap_retry=3600)
    with lab.at_prolog("echo $SLURM_JOB_NUM_NODES", f"--nodes=1-{NODES}", prologs=NODES) as job:
        pass

    assert lab.wait_job(job) == "COMPLETED"
    assert lab.output(job) == f"{NODES - DEFAULT_CAP}\n"
    assert drains_by_check(lab) == {"device.missing": DEFAULT_CAP}
    assert len(drains_written(lab)) == DEFAULT_CAP

    first_line = lab.report().splitlines()[0]
    assert "cap" in first_line.lower() and "device.missing" in first_line
    spared = sorted(set(lab.nodes) - set(lab.drained()))
    assert "device.missing" in json.dumps(lab.history(spared[0], "--job", job))

    # Nodes that have met the cap do not ask again at each job, and only tell its owner.
    calls = len(lab.calls())
    job = lab.submit("true", f"--nodes={len(spared)}")
    assert lab.wait_job(job) == "COMPLETED"
    assert [
        call for call in lab.calls()[calls:] if f"-j {job} " not in call and f"jobid={job} " not in call
    ] == []
    assert "fails device.missing" in lab.job(job, "AdminComment")


def test_one_requeued_job_does_not_drain_node_after_node(lab, wrong_profile):
    lab.configure(max_drained=2)
    job = lab.submit("echo ran")
    assert lab.wait_job(job) == "COMPLETED"
    assert (lab.output(job), lab.job(job, "RestartCnt")) == ("ran\n", "2")
    assert drains_by_check(lab) == {"device.missing": 2}


@pytest.mark.parametrize("call", ["create", "update"])
def test_the_cap_holds_when_the_controller_stalls(lab, wrong_profile, call):
    """The calls that timed out land when the controller goes on."""
    lab.configure(slurm_timeout=4, cap_retry=0)
    with lab.stalling_at(call):
        # Under load even the calls before this one can time out.
        wait_for(lambda: lab.healthcheck(*lab.nodes) or any(call in each for each in lab.calls()), call)
    assert len(lab.drained()) <= DEFAULT_CAP

    lab.configure(cap_retry=0)
    lab.healthcheck(*lab.nodes)
    assert drains_by_check(lab) == {"device.missing": DEFAULT_CAP}


def test_each_check_has_its_own_room_and_all_together_half_the_nodes(lab):
    for node in lab.nodes[:6]:
        faults.narrow(lab.tree(node), RAIL)
    lab.healthcheck(*lab.nodes[:6])
    assert drains_by_check(lab) == {"pcie.width": 3}

    for node in lab.nodes[6:11]:
        faults.remove(lab.tree(node), GPU)
    lab.healthcheck(*lab.nodes[6:11])
    assert drains_by_check(lab) == {"pcie.width": 3, "device.missing": 3}

    for node in lab.nodes[11:]:
        faults.port_rate(lab.tree(node), RAIL)
    lab.healthcheck(*lab.nodes[11:])
    assert drains_by_check(lab) == {"pcie.width": 3, "device.missing": 3, "link.rate": 2}


def test_a_resumed_node_makes_room_without_a_reset(lab):
    lab.configure(max_drained=2, cap_retry=0)
    lab.drain("n[9-16]", "an admin's drains take none of the gate's room")
    broken = {node: faults.narrow(lab.tree(node), RAIL) for node in ("n1", "n2", "n3")}
    lab.healthcheck("n1", "n2")
    lab.healthcheck("n3")
    assert {"n1", "n2", "n3"} & set(lab.drained()) == {"n1", "n2"}

    broken["n1"].undo()
    lab.resume("n1")
    lab.healthcheck("n3")
    assert {"n1", "n2", "n3"} & set(lab.drained()) == {"n2", "n3"}
