"""gate job on healthy machines, and on devices, locked memory and CPUs."""

import io
import os
import shutil
import threading

import pytest

from gate.cli.once import OncePerNode
from tests.checks.test_published_machines import MACHINES
from tests.lab.captures import unpack
from tests.lab.catalogue import HEALTHY, guests
from tests.lab.subject import gate

BATCH = {"SLURM_JOB_ID": 7, "SLURM_JOB_NUM_NODES": 1}
KIB, MIB = 1 << 10, 1 << 20


def of_gpus(numbers, confined=False):
    visible = range(len(numbers)) if confined else numbers
    lists = [",".join(map(str, each)) for each in (numbers, visible)]
    return {**BATCH, "SLURM_JOB_GPUS": lists[0], "CUDA_VISIBLE_DEVICES": lists[1]}


def task(rank, tasks):
    names = ("STEP_ID", "PROCID", "LOCALID", "STEP_NUM_TASKS", "STEP_TASKS_PER_NODE", "NODEID")
    return dict(zip((f"SLURM_{name}" for name in names), (0, rank, rank, tasks + 6, f"3(x2),{tasks}", 2)))


def remove(node, *names):
    for name in names:
        (node.root / "dev" / name).unlink()


@pytest.mark.parametrize("name", [*HEALTHY, *MACHINES, "dell-hgx-h100"])
def test_no_job_on_a_healthy_machine_gets_an_alarm(job, tmp_path, name):
    root = (
        HEALTHY[name](tmp_path / "root")
        if name in HEALTHY
        else unpack(f"nodes/{name}.tar.gz", tmp_path) / name
    )
    whole = job(root, cpus=[0], **BATCH)
    assert (whole.findings, whole.document["unknown"]) == ([], [])
    if gpus := whole.document["checked"]["gpus"]:
        last = job(root, **of_gpus([gpus - 1], confined=True))
        assert (last.findings, last.document["checked"]["gpus"]) == ([], 1)


def test_the_text_for_one_process(run_job, node):
    looked = "(GPUs: 4 of 4, rails: 4, NCCL settings: 1, locked memory: unlimited, CPUs: all)"
    assert run_job(node, NCCL_NET="IB") == (0, f"n1: pass {looked}\n", "")
    assert run_job(node, NCCL_NET="Socket", SLURM_NTASKS=8, SLURM_PROCID=0)[:2] == (
        1,
        "WARN    job.transport: NCCL_NET=Socket sends NCCL's traffic over TCP\n"
        "        fix: unset NCCL_NET\n"
        f"n1: 1 finding {looked}\n",
    )


def test_it_reads_no_config_and_refuses_a_mistyped_root(run_job, node, tmp_path):
    (tmp_path / "gate.toml").write_text("not a config")
    assert run_job(node, GATE_CONFIG=tmp_path / "gate.toml", GATE_STATE_DIR=tmp_path / "state").code == 0
    assert not (tmp_path / "state").exists()
    assert run_job(tmp_path / "nowhere").code == 2


def test_locked_memory(job, node, tmp_path):
    assert job(node, memlock=(64 * KIB, -1)).fix == "ulimit -l unlimited"
    assert job(node, memlock=(8 * MIB, 4096 * MIB)).fix == "ulimit -l 4194304"
    assert "srun --propagate=NONE" in job(node, memlock=(64 * KIB, -1), **BATCH).fix
    assert "LimitMEMLOCK" in job(node, memlock=(8 * MIB, 8 * MIB), **BATCH).fix
    assert job(node, memlock=(4096 * MIB, -1)).checks == []
    assert job(HEALTHY["cpu_node"](tmp_path / "cpu"), memlock=(0, 0)).checks == []


def test_a_job_without_gpus_needs_the_fabric_only_across_nodes(job, own_node):
    remove(own_node, "nvidiactl", *(f"nvidia{n}" for n in range(4)))
    shutil.rmtree(own_node.root / "dev/infiniband")
    small = {"memlock": (64 * KIB, -1), "cpus": [0], "NCCL_IB_DISABLE": 1, **BATCH}
    assert (
        job(own_node, **small).checks
        == job(own_node, **small, **task(0, 1), SLURM_JOB_GPUS="0,1").checks
        == []
    )
    assert job(own_node, **{**small, "SLURM_JOB_NUM_NODES": 2}).checks == ["job.devices", "job.memlock"]
    assert "the device file of any GPU" in job(own_node, **of_gpus([0])).said


def test_a_job_needs_its_own_gpus_and_their_adapters_and_no_others(job, own_node):
    remove(own_node, "nvidia0", "nvidia1", "infiniband/uverbs0", "infiniband/uverbs4")
    assert job(own_node, cpus=[40], **of_gpus([2, 3], confined=True)).checks == []
    assert "can open 2 of the node's GPUs" in job(own_node, **of_gpus([1, 2, 3], confined=True)).said
    assert job(own_node, **of_gpus([2, 3])).fix == "export CUDA_VISIBLE_DEVICES=0,1"
    remove(own_node, "infiniband/uverbs3")
    assert job(own_node, **of_gpus([2, 3], confined=True)).said.endswith("the verbs device of mlx5_3")


def test_a_job_that_has_all_gpus_needs_every_rail(job, own_node):
    remove(own_node, "infiniband/uverbs1", "infiniband/uverbs4")
    assert job(own_node).said == job(own_node, **BATCH, **task(1, 8)).said
    assert job(own_node).said.endswith("the verbs device of mlx5_1")


@pytest.mark.parametrize(
    ("visible", "gpus", "checks"),
    [
        ("GPU-00000001-0000-4000-8000-000000000002", 1, []),
        ("MIG-5c89852c-d268-c3f3-1b07-005d5ae1dc3f", 0, []),
        ("GPU-ffffffff", 0, ["job.devices"]),
        ("2,9,3", 1, ["job.devices"]),
        ("", 0, ["job.devices"]),
    ],
)
def test_cudas_own_list(job, node, visible, gpus, checks):
    judged = job(node, **{**of_gpus([2, 3]), "CUDA_VISIBLE_DEVICES": visible})
    assert (judged.document["checked"]["gpus"], judged.checks) == (gpus, checks)


@pytest.mark.parametrize("path", ["sys", "sys/class/infiniband", "sys/bus/pci/devices", "sys/devices"])
def test_a_hidden_part_of_sysfs(job, own_node, path):
    shutil.rmtree(own_node.root / path)
    assert job(own_node).said == f"/{path} is empty"


def test_a_topology_file_that_is_absent_or_broken(job, tmp_path):
    azure = HEALTHY["azure"](tmp_path / "root")
    assert job(azure, NCCL_IB_HCA="mlx5_ib1", CUDA_VISIBLE_DEVICES=0).checks == []
    assert job(azure, NCCL_IB_HCA="mlx5_ib0", CUDA_VISIBLE_DEVICES=0).checks == ["job.hca"]
    assert job(azure, NCCL_TOPO_FILE="/opt/absent.xml").said == "NCCL_TOPO_FILE=/opt/absent.xml names no file"
    (azure.root / guests.TOPOLOGY_FILE).write_text("<system>")
    assert "not a readable NCCL topology file" in job(azure).said


def test_cpus_far_from_the_tasks_gpu(job, node):
    far = job(node, cpus=range(4), **of_gpus([2]))
    assert far.said == "this task runs on CPUs 0-3, far from gpu2 and mlx5_2"
    assert far.findings[0]["expected"] == "some of CPUs 32-63 (NUMA node 1)"
    assert far.fix.startswith("taskset -c 32-63 PROGRAM ")
    assert job(node, cpus=[31, 32], **of_gpus([2])).checks == []
    assert "far from gpu2, gpu3" in job(node, cpus=[0], **of_gpus(range(4))).said


def test_with_a_task_for_each_gpu_the_local_rank_tells_which_is_whose(job, node):
    def judged(rank, tasks):
        return job(node, cpus=[0], **of_gpus(range(4)), **task(rank, tasks))

    assert [judged(rank, 4).code for rank in range(4)] == [0, 0, 1, 1]
    assert judged(3, 4).fix.startswith("srun --cpu-bind=map_ldom:0,0,1,1 ")
    assert judged(3, 8).checks == []


def test_a_rank_of_mpirun_needs_cpus_only_beside_its_own_gpu(job, node):
    def judged(rank):
        ranks = {"RANK": rank, "SIZE": 4, "LOCAL_RANK": rank, "LOCAL_SIZE": 4}
        return job(
            node, cpus=[0], **of_gpus(range(4)), **{f"OMPI_COMM_WORLD_{k}": v for k, v in ranks.items()}
        )

    assert [judged(rank).code for rank in range(4)] == [0, 0, 1, 1]


def test_one_task_says_a_line_and_stays_only_while_another_is_checking(tmp_path):
    first, second = (OncePerNode(str(tmp_path), task, 3) for task in (0, 1))
    assert first.should_print("a")
    holding = threading.Thread(target=first.wait_for_others)
    holding.start()
    holding.join(0.05)
    assert (second.should_print("a"), second.should_print("b")) == (False, True)
    second.wait_for_others()
    holding.join()
    late = OncePerNode(str(tmp_path), 2, 3)
    assert late.should_print("a") and late.should_print("b")
    late.wait_for_others()


def test_a_faulty_task_leaves_nothing_that_silences_the_next_run(run_job, node):
    for rank in (1, 2):
        run = run_job(
            node,
            NCCL_NET="Socket",
            **{**BATCH, "SLURM_JOB_ID": os.getpid()},
            **task(rank, 4),
            CUDA_VISIBLE_DEVICES=0,
        )
        assert run.out.startswith(f"n1 task {rank}: WARN    job.transport")


@pytest.mark.parametrize(
    ("text", "code", "lines"),
    [
        ("n1 task 0: pass (GPUs: 8 of 8)", 0, 1),
        (
            "n1 task 3: WARN    job.gid: x; fix: y\nsrun: error: n1: tasks 0-2,5: Exited with exit code 1",
            1,
            2,
        ),
        ("n1 task 0: pass (GPUs: 8 of 8)\nsrun: error: n2: task 8: Exited with exit code 2", 2, 2),
        ("bash: gate: command not found", 2, 1),
        ("", 2, 0),
    ],
)
def test_folding_passes_only_a_step_that_ran(run_job, node, monkeypatch, text, code, lines):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    run = run_job(node, "--fold")
    assert (run.code, len(run.out.splitlines())) == (code, lines)


def test_a_capture_stands_for_the_node(job, node, tmp_path):
    gate("capture", "--root", os.fspath(node), str(tmp_path / "n1.tar.gz"))
    assert job(tmp_path / "n1.tar.gz").checks == []
    assert job(tmp_path / "n1.tar.gz", NCCL_IB_GID_INDEX=1).fix == "export NCCL_IB_GID_INDEX=3"
