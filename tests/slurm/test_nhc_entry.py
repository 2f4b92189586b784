"""slurm/healthcheck-nhc, around stand-ins for NHC and the hook."""

import subprocess

import pytest

from tests.lab.gated import SLURM
from tests.lab.slurm import wait_for, write_script


@pytest.fixture
def run_both(tmp_path):
    def run(nhc, defaults=""):
        if nhc is not None:
            write_script(tmp_path / "nhc", nhc)
        write_script(tmp_path / "gate-healthcheck", 'echo "gate $GATE_HEALTHCHECK_TIMEOUT"')
        (tmp_path / "defaults").write_text(f"GATE_NHC={tmp_path}/nhc\n{defaults}\n")
        env = {"GATE_BIN": str(tmp_path), "GATE_DEFAULTS": str(tmp_path / "defaults")}
        done = subprocess.run(
            [SLURM / "healthcheck-nhc"], env=env, cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0
        *before, _, seconds = done.stdout.split()
        return before, int(seconds), done.stderr

    return run


@pytest.mark.parametrize("status", [0, 1, 127])
def test_the_gate_runs_after_nhc_whatever_that_finds(run_both, status):
    before, _, complaints = run_both(f"echo nhc; exit {status}")
    assert (before, complaints) == (["nhc"], "")


def test_a_slow_nhc_is_not_signalled_and_the_gate_gets_the_rest_of_the_minute(run_both, tmp_path):
    nhc = "exec >/dev/null 2>&1; for i in $(seq 900); do [ -e go ] && break; sleep 0.1; done; touch ended"
    _, seconds, complaints = run_both(nhc, "GATE_NHC_WAIT=2")
    assert seconds <= 53 and "NHC is still running" in complaints
    (tmp_path / "go").touch()
    wait_for((tmp_path / "ended").exists, "NHC to end by itself")


@pytest.mark.parametrize(
    ("nhc", "defaults", "complaint"), [(None, "", "not found"), ("true", "exit 3", "could not be started")]
)
def test_without_nhc_the_gate_still_runs(run_both, nhc, defaults, complaint):
    defaults = defaults and f'[ -n "$GATE_HEALTHCHECK_TIMEOUT" ] || {defaults}'
    before, seconds, complaints = run_both(nhc, defaults)
    assert before == [] and 0 < seconds <= 55 and complaint in complaints
