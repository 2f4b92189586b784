"""Each case in which the job has to run."""

import json

import psutil
import pytest

from tests.lab import faults
from tests.lab.gated import RAIL, decode
from tests.lab.slurm import USER, wait_for

pytestmark = pytest.mark.slurm


def assert_ran_at_once(lab, job):
    assert lab.wait_job(job) == "COMPLETED"
    assert (lab.output(job), lab.job(job, "RestartCnt")) == ("ran\n", "0")


def test_passing_hooks_make_no_slurm_call(lab):
    assert_ran_at_once(lab, lab.submit("echo ran", "--nodes=4", user=USER))
    lab.healthcheck(*lab.nodes)
    assert [len(lab.events(hook, "0")) for hook in ("prolog", "epilog", "healthcheck")] == [4, 4, 4]
    assert (lab.calls(), lab.complaints(), lab.drained()) == ([], "", {})

    # The same log does show the calls of a hook that fails.
    faults.narrow(lab.tree("n3"), RAIL)
    lab.healthcheck("n3")
    assert {call.split()[0] for call in lab.calls()} == {"n3"}


def test_observe_mode_records_and_changes_nothing(lab):
    lab.configure(mode="observe")
    faults.narrow(lab.tree("n1"), RAIL)
    job = lab.submit("echo ran", "--nodelist=n1")
    assert_ran_at_once(lab, job)
    lab.healthcheck("n1")

    assert (lab.calls(), lab.drained(), lab.reservations()) == ([], {}, [])
    assert lab.job(job, "AdminComment") in ("", "(null)")
    assert "pcie.width" in json.dumps(lab.history("n1", "--job", job))


def test_the_drain_level_lets_this_job_run(lab):
    lab.configure('[levels]\n"pcie.width" = "drain"')
    faults.narrow(lab.tree("n1"), RAIL)
    job = lab.submit("echo ran", "--nodelist=n1")
    assert_ran_at_once(lab, job)
    reason = decode(lab.drained()["n1"])
    assert (reason["check"], reason["by"], reason["job"]) == ("pcie.width", "prolog", job)


def test_a_stalled_controller_lets_the_job_run_and_the_next_hook_drains(lab):
    lab.configure(slurm_timeout=1)
    faults.narrow(lab.tree("n1"), RAIL)
    script = "echo ran; until [ -e $SLURM_JOB_ID.stop ]; do sleep 0.1; done"
    with lab.stalling_at(""):
        job = lab.submit(script, "--nodelist=n1")
        (prolog,) = wait_for(lambda: lab.events("prolog"), "the prolog")
    assert prolog.status == "0"
    wait_for(lambda: lab.output(job), "the job to start")
    assert [
        call for call in lab.calls() if {"update", "create", "delete", "requeue"} & set(call.split())
    ] == []
    assert lab.drained() == {}

    lab.configure()
    (lab.work / f"{job}.stop").touch()
    assert_ran_at_once(lab, job)
    assert decode(lab.drained()["n1"])["check"] == "pcie.width"


def test_a_broken_config_lets_the_job_run_loudly(lab):
    lab.configure(max_draind=2)
    faults.narrow(lab.tree("n1"), RAIL)
    assert_ran_at_once(lab, lab.submit("echo ran", "--nodelist=n1"))
    assert lab.drained() == {}
    for word in (str(lab.config), "max_draind", "max_drained"):
        assert word in lab.complaints()


def test_a_killed_hook_lets_the_job_run_loudly(lab):
    def hook():
        return next(filter(is_prolog, lab.processes()), None)

    def is_prolog(process):
        try:
            return process.name() == "gate-prolog" and process.parent().name() == "timeout"
        except psutil.NoSuchProcess:
            return False

    with faults.hang(lab.tree("n1"), RAIL):
        job = lab.submit("echo ran", "--nodelist=n1")
        wait_for(hook, "the prolog to start").kill()
    assert_ran_at_once(lab, job)
    assert lab.drained() == {}
    assert "gate-prolog ended with status 137" in lab.complaints()


def test_what_a_jobs_owner_chooses_reaches_no_shell_path_or_verdict(lab):
    mark = lab.work / "reached"
    hostile = f"$(touch {mark})`touch {mark}`';touch {mark};'\";touch {mark};\" ../../reached %n é"
    folder = lab.work / hostile.replace("/", "_")
    folder.mkdir()
    (lab.work / "observe.toml").write_text('mode = "observe"\n')
    (lab.work / "defaults").write_text(f"touch {mark}\n")
    env = {
        "GATE_CONFIG": f"{lab.work}/observe.toml",
        "GATE_DEFAULTS": f"{lab.work}/defaults",
        "GATE_ROOT": str(lab.tree("n4")),
        "GATE_STATE_DIR": str(mark),
        "SLURMD_NODENAME": "n4",
    }
    options = [f"--job-name={hostile}", f"--comment={hostile}\nmode=observe", f"--chdir={folder}"]
    with lab.at_prolog('echo "$SLURMD_NODENAME"', *options, user=USER, env=env) as job:
        bad = lab.job(job, "NodeList")
        faults.narrow(lab.tree(bad), RAIL)

    # The bad node refused the job and the next one passed it, as for any other job.
    assert lab.wait_job(job) == "COMPLETED"
    (good,) = lab.output(job).splitlines()
    assert [(event.node, event.status) for event in lab.events("prolog")] == [(bad, "1"), (good, "0")]
    assert list(lab.drained()) == [bad]
    assert [path for path in lab.folder.rglob("*reached*") if path != folder] == []
    assert "reached" not in " ".join([*lab.calls(), lab.node(bad).reason, lab.job(job, "AdminComment")])
