"""The scripts in slurm/, around stand-ins for the hooks."""

import subprocess
from pathlib import Path

import pytest

from tests.lab.slurm import write_script

SLURM = Path(__file__).parents[2] / "slurm"
ENTRIES = {
    "prolog": SLURM / "prolog.d" / "50-slurm-gate",
    "epilog": SLURM / "epilog.d" / "50-slurm-gate",
    "healthcheck": SLURM / "healthcheck",
}


@pytest.fixture(params=ENTRIES)
def run_entry(request, tmp_path):
    def run(hook, defaults=""):
        if hook is not None:
            write_script(tmp_path / f"gate-{request.param}", hook)
        (tmp_path / "defaults").write_text(defaults)
        env = {"GATE_BIN": str(tmp_path), "GATE_DEFAULTS": str(tmp_path / "defaults")}
        return subprocess.run([ENTRIES[request.param]], env=env, capture_output=True, text=True)

    return run


def test_a_pass_is_silent(run_entry):
    done = run_entry("exit 0")
    assert (done.returncode, done.stderr) == (0, "")


def test_a_refusal_fails(run_entry):
    assert run_entry('exit "$GATE_REFUSE_STATUS"').returncode == 1


@pytest.mark.parametrize(
    ("hook", "complaint"),
    [
        ("exit 1", "ended with status 1"),
        ("kill -KILL $$", "ended with status 137"),
        (None, "was not found"),
    ],
)
def test_any_other_end_passes_loudly(run_entry, hook, complaint):
    done = run_entry(hook)
    assert done.returncode == 0
    assert complaint in done.stderr


def test_a_hook_that_hangs_is_ended(run_entry):
    done = run_entry("sleep 600", "GATE_HOOK_TIMEOUT=0.1\nGATE_HEALTHCHECK_TIMEOUT=0.1\n")
    assert done.returncode == 0
    assert "ran out of time" in done.stderr


def test_the_defaults_file_reaches_the_hook(run_entry):
    assert run_entry('echo "$GATE_CONFIG"', "GATE_CONFIG=/site/gate.toml\n").stdout == "/site/gate.toml\n"


@pytest.mark.parametrize("defaults", ['GATE_CONFIG="unclosed\n', "exit 1\n", "GATE_REFUSE_STATUS=1\n"])
def test_a_mistake_in_the_defaults_file_drains_nothing(run_entry, defaults):
    done = run_entry("exit 1", defaults)
    assert done.returncode == 0
    assert "ended with status" in done.stderr
