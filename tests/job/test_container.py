"""gate job in bubblewrap, whose /sys and /dev are those of a constructed node. No --root is given."""

import json
import os
import pwd
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.lab.job_node import public_gate, with_device_files
from tests.lab.machines import gpu_node
from tests.lab.slurm import USER

pytestmark = pytest.mark.system
TWO_GPUS = {"SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": "0,1", "CUDA_VISIBLE_DEVICES": "0,1"}


@pytest.fixture(scope="module")
def root():
    with tempfile.TemporaryDirectory() as folder:  # other users cannot enter pytest's
        os.chmod(folder, 0o755)
        public_gate(Path(folder, "lib"))
        yield with_device_files(gpu_node(Path(folder, "root")), ("0-1023", "0-1023")).root


def contained(root, *more, without=()):
    """What an ordinary user is told there. All but the device files is read-only."""
    mounts = ["--ro-bind", "/", "/", "--dev", "/dev", "--ro-bind", root / "sys", "/sys"]
    # The links in sysfs are relative, and so stay inside it. Of /proc, only the driver's folder is the node's.
    mounts += ["--tmpfs", "/proc", "--ro-bind", root / "proc/driver", "/proc/driver"]
    mounts += ["--ro-bind", "/proc", "/proc/own", "--symlink", "own/self", "/proc/self"]
    for name in {"nvidiactl", "nvidia0", "nvidia1", "infiniband"} - set(without):
        mounts += ["--bind", root / "dev" / name, f"/dev/{name}"]
    mounts += ["--ro-bind", root.with_name("lib"), "/mnt"]
    command = ["/mnt/gate-command", "job", "--json", "--ignore", "job.memlock"]
    user = {"user": USER, "group": pwd.getpwnam(USER).pw_gid, "extra_groups": []} if os.geteuid() == 0 else {}
    done = subprocess.run(
        ["bwrap", *mounts, *more, "--", *command],
        env=TWO_GPUS,
        cwd="/",
        capture_output=True,
        text=True,
        **user,
    )
    assert done.returncode in (0, 1) and done.stdout, done.stderr
    findings = json.loads(done.stdout)["findings"]
    assert done.returncode == bool(findings)
    return [each["observed"] for each in findings]


def test_a_container_that_has_everything_passes(root):
    assert contained(root) == []


@pytest.mark.parametrize(
    ("without", "observed"),
    [
        (["infiniband"], "cannot open the verbs device of mlx5_0, mlx5_1"),
        (["nvidia1"], "can open 1 of the node's GPUs"),
        (["nvidiactl"], "cannot open /dev/nvidiactl"),
        (["nvidiactl", "nvidia0", "nvidia1"], "cannot open the device file of any GPU"),
    ],
)
def test_a_device_that_is_left_out(root, without, observed):
    assert contained(root, without=without) == [f"this process {observed}"]


def test_a_device_that_is_there_and_denied(root):
    read_only = ("--ro-bind", root / "dev/infiniband", "/dev/infiniband")
    assert contained(root, *read_only) == ["this process cannot open the verbs device of mlx5_0, mlx5_1"]


@pytest.mark.parametrize("path", ["/sys", "/sys/class/infiniband"])
def test_sysfs_that_is_covered(root, path):
    assert contained(root, "--tmpfs", path) == [f"{path} is empty"]
