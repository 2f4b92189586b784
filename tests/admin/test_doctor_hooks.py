"""gate doctor on hooks that slurm.conf leads to, and that do not do their work."""

import os
import shutil
import time

import pytest

from gate.config.setup import Setup
from gate.hooks import epilog, prolog
from gate.hooks.runner import run_hook
from tests.lab.hooked import job
from tests.lab.machines import cpu_node

NEVER, DROPPED = "hooks.wired", "hooks.refusal"


@pytest.mark.parametrize(
    ("script", "check"),
    [
        ("echo hello\nexit 0\nGATE || exit 1", NEVER),
        ("  exit  # done\n\nGATE", NEVER),
        ("exec /usr/sbin/nhc -t 5\nGATE", NEVER),
        ("exit 0\nrun-parts FOLDER", NEVER),
        ("exit 0\nTEXT", NEVER),
        ("if false; then\nexit 0\nfi\nGATE", None),
        ("test -d /x ||\nexit 0\nGATE", None),
        ("test -d /x || \\\nexit 0\nGATE", None),
        ("leave() {\nexit 0\n}\nGATE", None),
        ("(\nexit 0\n)\nGATE", None),
        ("cat >/dev/null <<END\nexit 0\nEND\nGATE", None),
        ("echo '\nexit 0\n'\nGATE", None),
        ("exec >/dev/null 2>&1\nexec GATE", None),
        ("GATE || exit 1\nexit 0", None),
        ("GATE\nexit 0", DROPPED),
        ("A=1 GATE >/dev/null 2>&1\necho done", DROPPED),
        ("GATE || true", DROPPED),
        ("GATE; exit 0", DROPPED),
        ("GATE &", DROPPED),
        ("GATE 2>&1 | logger", DROPPED),
        ("set -o pipefail\nGATE | logger", None),
        ("set -eu\nGATE\nexit 0", None),
        ("GATE\nstatus=$?\necho done\nexit $status", None),
        ("GATE\nexit", None),
        ("GATE &\nwait $!", None),
        ("if true; then\nGATE\nfi", None),
        ("GATE\n# the end", None),
        ("GATE && echo fine", None),
    ],
)
def test_plain_mistakes_in_a_sites_prolog(site, script, check):
    entry, path = site.etc / "prolog.d/50-slurm-gate", site.folder / "prolog.sh"
    script = script.replace("GATE", str(entry)).replace("FOLDER", str(entry.parent))
    path.write_text(f"#!/bin/bash\n{script.replace('TEXT', entry.read_text())}\n")
    path.chmod(0o755)
    site.slurm["Prolog"] = path
    assert [each[:2] for each in site.findings()] == [("problem", check)] * bool(check)


def test_the_finding_names_the_lines_and_runs_no_script(site):
    path = site.slurm["Prolog"] = site.folder / "prolog.sh"
    path.write_text(
        f"#!/bin/sh\n\n# ours\ntouch {site.folder}/ran\nexit 0\n{site.etc}/prolog.d/50-slurm-gate\n"
    )
    path.chmod(0o755)
    assert site.findings() == [("problem", NEVER, "in ~/prolog.sh: move the gate's part above line 5")]
    assert "line 6 of ~/prolog.sh comes after 'exit 0' in line 5" in site.said
    assert not (site.folder / "ran").exists()


def run(site, id, state="COMPLETED", hooks=(), start=5, restart=0, reservation="(null)", reason="None"):
    """A job that Slurm lists as started this many seconds from now, and the hooks that ran for it."""
    site.write()
    setup = Setup(str(site.config), str(site.root), str(site.folder / "state"), "n1")
    for hook in hooks:
        run_hook(hook, {"prolog": prolog.prolog, "epilog": epilog.epilog}[hook], setup, job(id))
    if state:
        site.jobs.append(f"{id}|{state}|{int(time.time()) + start}|{restart}|1|{reservation}|{reason}|")


def silent_hooks(site):
    found = [each for each in site.findings() if each[1] == "hooks.ran"]
    assert {each[0] for each in found} <= {"problem"}
    return [hook for hook in ("prolog", "epilog") if f"gate-{hook} has left no trace" in site.said]


@pytest.mark.parametrize(
    ("state", "hooks", "silent"),
    [
        ("COMPLETED", ["prolog", "epilog"], []),
        ("COMPLETED", [], ["prolog", "epilog"]),
        ("COMPLETED", ["prolog"], ["epilog"]),
        ("COMPLETED", ["epilog"], ["prolog"]),
        ("RUNNING", ["prolog"], []),
        ("RUNNING", [], ["prolog"]),
        ("COMPLETING", ["prolog"], []),
        ("CONFIGURING", [], []),
        ("CANCELLED", [], []),
    ],
)
def test_a_job_ran_and_a_hook_did_not(site, state, hooks, silent):
    run(site, 7, state, hooks)
    assert silent_hooks(site) == silent


@pytest.mark.parametrize(
    "how",
    [
        {"start": -3600},
        {"restart": 1},
        {"reservation": "gate-sweep-pcie.width-n1"},
        {"state": "RUNNING", "reason": "Prolog"},
    ],
    ids=["before-the-installation", "requeued", "the-sweeps", "in-its-prolog"],
)
def test_jobs_that_prove_nothing(site, how):
    site.slurmd_start -= 86400
    run(site, 7, **how)
    assert silent_hooks(site) == []


def test_a_diskless_reboot_loses_the_traces_of_the_jobs_before_it(site):
    run(site, 7, hooks=["prolog", "epilog"])
    shutil.rmtree(site.folder / "state")
    site.boot = site.slurmd_start = site.slurmd_start + 100
    assert silent_hooks(site) == []


def test_a_job_just_after_an_edit_of_slurm_conf_may_be_from_before_the_reconfigure(site, monkeypatch):
    (site.etc / "slurm.conf").touch()
    monkeypatch.setenv("SLURM_CONF", str(site.etc / "slurm.conf"))
    site.slurmd_start -= 86400
    run(site, 7)
    assert silent_hooks(site) == []
    run(site, 8, start=700)
    assert silent_hooks(site) == ["prolog", "epilog"]


def test_one_miss_is_no_finding_and_three_are(site):
    run(site, 7, hooks=["prolog", "epilog"])
    run(site, 8, start=6)
    assert silent_hooks(site) == []
    run(site, 9, start=7)
    run(site, 10, start=8)
    assert silent_hooks(site) == ["prolog", "epilog"] and "jobs 8, 9, 10 ran here" in site.said


def test_a_cpu_only_profile_leaves_no_traces_and_needs_none(site):
    site.root = cpu_node(site.folder / "cpu").root
    site.profile = site.gate("init", "--nodes", "n[1-2]", "--profile-only")[1]
    run(site, 7, hooks=["prolog", "epilog"])
    assert silent_hooks(site) == []


def test_the_traces_are_looked_for_where_the_hooks_keep_them(site):
    site.defaults["GATE_STATE_DIR"] = site.folder / "of-%n"
    run(site, 7, hooks=["prolog", "epilog"])
    (site.folder / "state").rename(site.folder / "of-n1")
    assert silent_hooks(site) == []


def test_a_snapshot_outlives_slurms_memory_of_a_job_without_an_epilog(site, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    run(site, 7, None, ["prolog"])
    assert silent_hooks(site) == ["epilog"]
    run(site, 8, None, ["prolog", "epilog"])
    assert silent_hooks(site) == []
