"""What a passing hook does not do. How long it takes is measured in tests/bench."""

import os
import subprocess
import sys
from collections import Counter

import pytest

from gate.config import setup
from gate.config.cache import cached_settings
from gate.inspection import inspect
from gate.model.counters import FOLLOWED
from gate.model.job import current_job
from gate.node.reader import Request
from tests.lab import faults
from tests.lab.captures import unpack
from tests.lab.hooked import RAIL, HookedFleet
from tests.lab.machines import cpu_node
from tests.lab.subject import Subject

SPY = """
import sys
sys.path.insert(0, {checkout!r})
sys.addaudithook(lambda event, about: event in ("import", "os.fork", "os.exec", "subprocess.Popen", "socket.connect")
                 and print(event, about[0] if about else "", flush=True))
from gate.hooks.entry import {hook}
{hook}()
"""
SLOW_TO_IMPORT = {
    "typing",
    "pathlib",
    "subprocess",
    "argparse",
    "logging",
    "threading",
    "socket",
    "dataclasses",
}


def environment(node, **more):
    return {
        **dict(zip(("GATE_CONFIG", "GATE_ROOT", "GATE_STATE_DIR", "SLURMD_NODENAME"), node.setup)),
        **more,
    }


def events(node, hook):
    """Without site-packages, so that only the standard library can be imported."""
    cached_settings(node.setup)
    script = SPY.format(checkout=os.getcwd(), hook=hook)
    env = environment(node, SLURM_JOB_ID="7")
    done = subprocess.run([sys.executable, "-S", "-c", script], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return [tuple(line.split()) for line in done.stdout.splitlines()]


def test_a_passing_hook_forks_once_starts_nothing_and_imports_little(node):
    for hook in ("prolog", "epilog"):
        seen = events(node, hook)
        assert [event for event in seen if event[0] != "import"] == [("os.fork",)]
        assert SLOW_TO_IMPORT.isdisjoint(event[-1] for event in seen)
    assert node.last["window"]["missing"] is None


def test_a_cpu_only_profile_reads_and_writes_nothing(tmp_path, monkeypatch):
    node = HookedFleet(tmp_path, monkeypatch, machine=cpu_node)[1]
    assert {event[0] for hook in ("prolog", "epilog") for event in events(node, hook)} == {"import"}
    assert [path.name for path in node.state.iterdir()] == ["settings.json"]


def test_nothing_is_read_twice_and_no_counter_without_use(tmp_path):
    machine = Subject(unpack("nodes/dell-hgx-h100.tar.gz", tmp_path) / "dell-hgx-h100", tmp_path).learn()
    settings = setup.locate(str(machine.config), node="n1").settings()
    request = Request(None, counters=True, log_after=(None, -1), trail=True, versions=True)
    paths = inspect(str(machine.root), settings, request).facts.paths
    assert [path for path, reads in Counter(paths).items() if reads > 1] == []
    counters = [path.split("/") for path in paths if "counters/" in path]
    assert {parts[-1] for parts in counters} <= FOLLOWED
    assert len({parts[3] for parts in counters}) == 8  # the rails, and not the four other ports
    firmware_commands = [parts for parts in counters if parts[-2] == "counters"]
    assert len(firmware_commands) == 8 * 11
    assert sum(path.endswith("/fw_ver") for path in paths) == 8


def test_the_cache_follows_the_config(node):
    assert cached_settings(node.setup).mode == "enforce"
    status = node.fleet.config.stat()
    node.fleet.configure(mode="observe")  # of the same size
    os.utime(node.fleet.config, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert cached_settings(node.setup).mode == "observe"
    assert cached_settings(node.setup).profile == node.setup.settings().profile
    assert cached_settings(node.setup._replace(node="elsewhere")).profile is None


def test_a_hung_device_holds_neither_the_hook_nor_its_output(node):
    node.fleet.configure(mode="observe", deadline=3)
    with faults.hang(node, RAIL):
        command = [sys.executable, "-c", "from gate.hooks.entry import prolog; prolog()"]
        done = subprocess.run(command, env=environment(node), capture_output=True, text=True)
    assert done.returncode == 0
    assert f"device.hung mlx5_0 {RAIL}" in done.stderr


@pytest.mark.parametrize(
    ("variables", "is_sweep"),
    [
        ({"SLURM_JOB_UID": "0", "SLURM_JOB_RESERVATION": "gate-sweep-x"}, True),
        ({"SLURM_JOB_UID": "1000", "SLURM_JOB_RESERVATION": "gate-sweep-x", "SLURM_JOB_USER": "root"}, False),
        (
            {"SLURM_JOB_UID": "0", "SLURM_JOB_NAME": "gate-sweep-x", "SLURM_JOB_COMMENT": "gate-sweep-x"},
            False,
        ),
    ],
)
def test_no_user_can_pose_as_the_sweep(monkeypatch, variables, is_sweep):
    monkeypatch.setattr(os, "environ", {"SLURM_JOB_ID": "7", **variables})
    assert current_job().is_sweep == is_sweep


def test_a_job_id_that_is_no_number_reaches_no_path(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "../../x")
    assert current_job() is None


@pytest.mark.parametrize(("kind", "folder"), [("nfs4", "/run/slurm-gate"), ("xfs", "/var/lib/slurm-gate")])
def test_state_is_not_on_a_network_file_system_by_default(tmp_path, monkeypatch, kind, folder):
    (tmp_path / "mounts").write_text(
        f"a / nfs rw 0 0\nb /var {kind} rw 0 0\nc /var/lib/slurm lustre rw 0 0\n"
    )
    monkeypatch.setattr(setup, "MOUNTS", str(tmp_path / "mounts"))
    monkeypatch.delenv("GATE_STATE_DIR", raising=False)
    assert setup.locate().state_dir == folder
