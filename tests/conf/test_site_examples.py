"""The example site checks: the mount's on real mounts, and DCGM's against a stand-in."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gate.checks.site_json import parse_findings
from gate.config.cluster import parse
from gate.model.finding import Unknown
from tests.lab.hooked import GPU
from tests.lab.slurm import wait_for, write_script
from tests.lab.standins import dcgmi
from tests.lab.standins.dcgmi import ERROR, ISOLATE, MISMATCH, NO_CONTEXT, PERSISTENCE, RELEASES, TOO_HOT
from tests.lab.subject import gate

ROOT = Path(__file__).parents[2]
MOUNT, DCGM = ROOT / "conf/site-checks/check-mount", ROOT / "conf/site-checks/check-dcgm"


def test_gate_files_writes_the_programs_that_the_page_configures(tmp_path):
    assert gate("files", "--checks", str(tmp_path)).code == 0
    tables = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/site-checks.md").read_text(), re.S)
    named = {
        Path(each["command"][0]).name for text in tables for each in parse(text, "").defaults.site_checks
    }
    assert named == {path.name for path in tmp_path.iterdir() if os.access(path, os.X_OK)}


@pytest.mark.system
@pytest.mark.parametrize(
    ("mount", "options", "status", "words"),
    [
        ("true", "", 2, "is not mounted"),
        ('rmdir "$1"', "", 2, "is not mounted"),
        ('mount -t tmpfs a "$1"', "--type tmpfs --rw", 0, "is mounted"),
        ('mount -t tmpfs a "$1"', "--type lustre", 2, "is tmpfs, not lustre"),
        ('mount -t tmpfs a "$1"; mount -t tmpfs -o ro b "$1"', "--rw", 2, "is read-only"),
        (
            'mount -i -t fuse -o fd=3,rootmode=40755,user_id=0,group_id=0 a "$1" 3<>/dev/fuse',
            "",
            2,
            "does not answer: Transport endpoint is not connected",
        ),
        ("true", "--tpye nfs", 3, "FOLDER"),
    ],
)
def test_the_mount_check(tmp_path, mount, options, status, words):
    (folder := tmp_path / "a mount").mkdir()
    argv = ["unshare", "--mount", "sh", "-ec", f'{mount}; exec "$0" {options} "$1"', MOUNT, folder]
    end = subprocess.run(argv, capture_output=True, text=True)
    assert (end.returncode, end.stdout.endswith(f" {words}\n"), end.stderr) == (status, True, ""), end.stdout


@pytest.fixture
def diag(tmp_path):
    def run(output, status, *options):
        """The findings as the gate reads them: (severity, device)."""
        argv = [
            sys.executable,
            "-S",
            DCGM,
            "--dcgmi",
            dcgmi.install(tmp_path / "dcgmi", output, status),
            *options,
        ]
        found = parse_findings("site.dcgm", subprocess.run(argv, capture_output=True, text=True).stdout, {})
        return [
            ("unknown" if isinstance(each, Unknown) else each.severity or "fail", each.device)
            for each in found
        ]

    return run


@pytest.mark.parametrize("release", RELEASES)
def test_only_evidence_against_a_gpu_fails(diag, release):
    assert diag(dcgmi.report(release, deployment=("Skip",)), 0) == []
    assert diag(dcgmi.report(release, ("Fail", MISMATCH)), ISOLATE) == [("fail", GPU)]
    assert diag(dcgmi.report(release, ("Fail", NO_CONTEXT)), ERROR) == [("unknown", GPU)]
    assert diag(dcgmi.report(release, deployment=("Fail", PERSISTENCE)), ERROR) == [("unknown", None)]
    assert diag(dcgmi.report(release, ("Skip",)), 0) == [("unknown", GPU)]
    hot = "unknown" if release == "3.1" else "warn"
    assert diag(dcgmi.report(release, ("Fail", TOO_HOT)), ERROR) == [(hot, GPU)]


def test_a_test_that_the_site_lets_dcgm_skip(diag):
    assert diag(dcgmi.report("3.3", ("Skip",)), 0, "--may-skip", "pcie,gpu_memory") == []


@pytest.mark.parametrize(
    ("output", "status"),
    [
        ("Error: Unable to start an embedded host engine. Host engine is running as non-root.", 227),
        (json.dumps({dcgmi.title("4"): {"version": "4.2.3", "runtime_error": "DCGM is paused."}}), 202),
        (json.dumps({dcgmi.title("3.3"): {"runtime_error": "Host engine connection invalid"}}), 235),
        (json.dumps({dcgmi.title("4"): {"test_categories": []}}), 0),
        (dcgmi.report("4")[:200], 0),
        (dcgmi.report("4"), ERROR),
    ],
    ids=[
        "no host engine",
        "paused",
        "lost host engine",
        "no test",
        "cut short",
        "an error that is not shown",
    ],
)
def test_a_diagnostic_that_did_not_run_is_unknown(diag, output, status):
    assert diag(output, status) == [("unknown", None)]


def test_dcgmi_gets_to_stop_its_diagnostic_when_the_check_is_killed(tmp_path):
    started, stopped = tmp_path / "started", tmp_path / "stopped"
    body = f"trap 'touch {stopped}; kill $!; exit' TERM; sleep 60 & touch {started}; wait"
    with subprocess.Popen([sys.executable, DCGM, "--dcgmi", write_script(tmp_path / "dcgmi", body)]) as check:
        wait_for(started.exists, "dcgmi")
        check.kill()
    wait_for(stopped.exists, "its handler")
