"""gate job, run by an ordinary user in real jobs. Each node has a constructed tree with four GPUs."""

import json
import os

import pytest

from tests.lab import faults
from tests.lab.job_node import public_gate, with_device_files
from tests.lab.machines import gpu_node
from tests.lab.slurm import USER, Cluster

pytestmark = pytest.mark.slurm
# Not every machine that runs the tests lets its jobs lock enough.
JOB = "$GATE job --ignore job.memlock"
CPUS = sorted(os.sched_getaffinity(0))
ALL_TASKS = ("--nodes=3", "--ntasks-per-node=4", "--gres=gpu:4")


class GpuCluster(Cluster):
    def prepare(self):
        super().prepare()
        self.trees = {}
        for node in self.nodes:
            tree = gpu_node(self.folder / "trees" / node, gpus=4, link_layer="Ethernet")
            self.trees[node] = with_device_files(tree, (str(CPUS[0]), str(CPUS[-1])))
        for index in range(4):
            (self.folder / f"gpu{index}").symlink_to("/dev/null")  # Slurm wants a device file for each
        (self.folder / "gres.conf").write_text(f"Name=gpu File={self.folder}/gpu[0-3]\n")
        self.env["GATE"] = str(public_gate(self.folder / "lib"))
        self.env["GATE_ROOT"] = f"{self.folder}/trees/%n"

    def edit_conf(self, text):
        return text.replace("CPUs=4", "CPUs=4 Gres=gpu:4") + "GresTypes=gpu\n"

    def srun(self, script, *options, **env):
        return self.run("srun", *options, "sh", "-c", script, user=USER, env=env, check=False)


@pytest.fixture(scope="module")
def lab():
    with GpuCluster(nodes=3) as cluster:
        yield cluster


def test_a_clean_job_of_many_tasks_prints_one_line_and_leaves_nothing(lab):
    before = set(lab.work.iterdir())
    done = lab.srun(JOB, *ALL_TASKS)
    (line,) = done.stdout.splitlines()
    assert (done.returncode, done.stderr) == (0, "")
    assert line.startswith("n1 task 0: pass (GPUs: 4 of 4, rails: 4,") and "12 tasks" in line
    assert set(lab.work.iterdir()) == before


def test_a_fault_of_all_tasks_is_told_once_a_node_and_folds_into_one(lab):
    done = lab.srun(JOB, *ALL_TASKS, NCCL_IB_DISABLE="1")
    told = sorted(line for line in done.stdout.splitlines() if "job.transport" in line)
    # On a busy machine, a task may start after its node's others have ended.
    assert done.returncode == 1 and {line.split()[0] for line in told} == set(lab.nodes) and len(told) < 12
    assert all(line.endswith("; fix: unset NCCL_IB_DISABLE") for line in told)
    folded = lab.run(lab.env["GATE"], "job", "--fold", stdin=done.stdout, user=USER, check=False)
    assert folded.returncode == 1 and folded.stdout.splitlines()[:-1] == [
        "n[1-3]: WARN    job.transport: NCCL_IB_DISABLE=1 switches RDMA off",
        "        fix: unset NCCL_IB_DISABLE",
    ]


def test_a_fault_of_one_task_or_one_node_is_told(lab):
    with faults.port_down(lab.trees["n3"], lab.trees["n3"].rails[1]):
        script = f'[ "$SLURM_PROCID" != 6 ] || export NCCL_DEBUG=TRACE; exec {JOB}'
        done = lab.srun(script, *ALL_TASKS, NCCL_IB_HCA="^=mlx5_4")
        assert "n2 task 6: WARN    job.debug" in done.stdout
        done = lab.srun(JOB, *ALL_TASKS, NCCL_IB_HCA="=mlx5_0,mlx5_1,mlx5_2,mlx5_3")
    summary, fault, *_ = sorted(done.stdout.splitlines())
    assert summary.startswith("n1 task 0: pass") and done.returncode == 1
    assert fault.startswith("n3 task") and "mlx5_1, whose link is not up" in fault


@pytest.mark.system
def test_tasks_in_containers_that_hide_the_verbs_devices(lab):
    hidden = f"--tmpfs {lab.folder}/trees/$SLURMD_NODENAME/dev/infiniband"
    done = lab.srun(f"bwrap --dev-bind / / --unshare-pid {hidden} {JOB}", "--nodes=2", "--gres=gpu:1")
    told = sorted(line for line in done.stdout.splitlines() if "verbs device of mlx5_0" in line)
    assert done.returncode == 1 and [line[:9] for line in told] == ["n1 task 0", "n2 task 1"]


def test_it_can_stand_first_in_a_batch_script(lab):
    script = f"{JOB} || exit\nulimit -l 64\n$GATE job || exit\necho trained"
    job = lab.submit(script, "--nodes=2", "--ntasks=4", "--gres=gpu:2", user=USER)
    assert lab.wait_job(job) == "FAILED"
    clean, finding, fix, _ = lab.output(job).splitlines()
    assert clean.startswith("n1: pass (GPUs: 2 of 4,")
    assert "job.memlock: this process may lock only 64 KiB" in finding and "LimitMEMLOCK" in fix


@pytest.mark.skipif(len(CPUS) < 2, reason="two NUMA nodes take two CPUs")
def test_the_cpus_are_judged_against_the_gpu_that_slurm_gave(lab):
    def checks(cpu, *options):
        done = lab.srun(f"taskset -c {cpu} {JOB} --json", *options)
        return [each["check"] for each in json.loads(done.stdout)["findings"]]

    assert checks(CPUS[-1], "--gres=gpu:1") == ["job.affinity"]
    assert checks(CPUS[0], "--gres=gpu:1") == checks(CPUS[-1]) == []
