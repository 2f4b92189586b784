"""on_event and the history on real Slurm, with sweeps that are killed and sweeps that run at once."""

import json

import pytest

from tests.lab.listener import Listener
from tests.lab.slurm import wait_for
from tests.lab.swept import HEAD, cluster_fixture

pytestmark = pytest.mark.slurm
shared_lab = cluster_fixture(2)
QUICK = '[sweep]\nskip = ["latency", "all-rails"]'


@pytest.fixture
def listener(lab, tmp_path):
    listener = Listener(tmp_path)
    lab.configure(QUICK, on_event=listener.command)
    return listener


def test_a_sweep_that_is_killed_while_the_program_runs_repeats_nothing(lab, listener, tmp_path):
    listener.first(f"touch {tmp_path}/begun; until [ -e {tmp_path}/go ]; do sleep 0.1; done")
    lab.drain_by_fault("n1")
    with lab.sweeping("--drained"):
        wait_for((tmp_path / "begun").exists, "the program")
    (tmp_path / "go").touch()

    with lab.sweeping("--drained") as one, lab.sweeping("--drained") as other:
        assert (one.wait(), other.wait()) == (0, 0)
    assert (listener.new(), lab.drained()) == (["drained n1", "resumed n1"], {})

    history = json.loads(lab.command("gate-report", "--since", "1h", "--json", node=HEAD).stdout)
    (drain,) = history["drains"]
    assert (drain["id"], drain["ending"]) == (listener.all()[0]["id"], "sweep") and drain["gpu_hours"] > 0
    jobs = lab.run("squeue", "-htall", "-o%i").stdout.split()
    assert {row["job"] for row in lab.query("SELECT job FROM sweep_jobs")} == set(jobs)


def test_a_sweep_that_is_killed_in_a_test_resumes_nothing_and_the_doctor_names_a_failing_program(
    lab, listener
):
    lab.configure(on_event=listener.command)  # with the latency test, in which the sweep is held
    lab.drain_by_fault("n1")
    with lab.holding_tools("n1") as reached, lab.sweeping("--drained"):
        reached()
    assert listener.new() == ["drained n1"]

    lab.configure(QUICK, on_event=listener.command)
    listener.first("exit 3")
    assert lab.sweep("--drained")["n1"][0] == "resumed"
    assert "1 event waits" in lab.command("gate", "doctor", node=HEAD, check=False).stdout
    listener.first("")
    lab.sweep("--drained")
    assert listener.new() == ["resumed n1"]
