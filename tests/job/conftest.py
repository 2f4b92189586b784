"""Runs gate job in the test's own process, with the environment, limit and CPUs that the test gives it."""

import json
import os
import resource

import pytest

from gate.node import task
from tests.lab.captures import Dell
from tests.lab.job_node import with_device_files
from tests.lab.machines import gpu_node
from tests.lab.subject import gate

UNLIMITED = (resource.RLIM_INFINITY,) * 2


class Judged:
    def __init__(self, run):
        assert run.code in (0, 1), run.err
        self.code, self.document = run.code, json.loads(run.out)
        self.findings = [each for each in self.document["findings"] if each["severity"] != "info"]
        self.checks = [each["check"] for each in self.findings]
        self.said = " | ".join(each["observed"] for each in self.findings)
        assert run.code == bool(self.findings)

    @property
    def fix(self):
        (finding,) = self.findings
        return finding["action"]


@pytest.fixture
def run_job(monkeypatch, tmp_path):
    for name in os.environ:
        if name.startswith(("NCCL_", "SLURM", "CUDA_", "ROCR_", "HIP_", "TORCH_", "GATE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))

    def run(root, *flags, memlock=UNLIMITED, cpus=range(64), **environment):
        with monkeypatch.context() as patch:
            patch.setattr(resource, "getrlimit", lambda _: memlock)
            patch.setattr(task, "_locks_any", lambda: False)
            patch.setattr(os, "sched_getaffinity", lambda _: set(cpus))
            patch.setattr(os, "cpu_count", lambda: 64)
            for name, value in environment.items():
                patch.setenv(name, str(value))
            return gate("job", "--root", os.fspath(root), "--node", "n1", *flags)

    return run


@pytest.fixture
def job(run_job):
    return lambda *arguments, **more: Judged(run_job(*arguments, "--json", **more))


@pytest.fixture(scope="session")
def dell(tmp_path_factory):
    return Dell.unpack(tmp_path_factory.mktemp("dell"))


def _node(folder):
    """GPUs 0 and 1 are on CPUs 0-31, and 2 and 3 on the rest. mlx5_4 is for storage."""
    return with_device_files(gpu_node(folder / "root", gpus=4, link_layer="Ethernet"), ("0-31", "32-63"))


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    """A test undoes what it changes here."""
    return _node(tmp_path_factory.mktemp("node"))


@pytest.fixture
def own_node(tmp_path):
    return _node(tmp_path)
