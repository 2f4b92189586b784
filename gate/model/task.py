"""A process in a job: what it is set to use, and what it can reach."""

from __future__ import annotations

from collections.abc import Mapping

from gate.model.facts import Function
from gate.model.nccl import Gid, Setting
from gate.typed import NamedTuple

# What this process finds of a device's file. A cgroup, which confines a job, leaves it there and denies it.
OPEN, DENIED, MISSING = "open", "denied", "missing"
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # the batch script's, and salloc's shell's
# Launchers that start processes below one of Slurm's: their rank and count, in all and on this node.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),  # torchrun
    tuple(f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),  # MPICH and Intel MPI
)


def _count(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 12 else None


def _tasks_on(node: int, layout: str) -> int | None:
    """From a list such as 8(x3),4."""
    for group in layout.split(","):
        tasks, _, repeats = group.removesuffix(")").partition("(x")
        node -= _count(repeats) or 1
        if node < 0:
            return _count(tasks)
    return None


class Placement(NamedTuple):
    """What Slurm's variables say of this process."""

    job: str | None
    nodes: int | None
    rank: int
    tasks: int  # of its step; 1 in a batch script
    local_rank: int
    local_tasks: int | None
    gpus: list[int]  # those of its step on this node, by the node's numbers
    gpu_count: int
    gpus_bound: bool  # whether Slurm may have given this task only some of them

    @staticmethod
    def of(environment: Mapping[str, str]) -> Placement:
        def count(name: str) -> int | None:
            return _count(environment.get(name))

        # A batch script has SLURM_NTASKS and SLURM_PROCID too, though it runs once.
        step = count("SLURM_STEP_ID")
        in_step = step is not None and step < _FIRST_SPECIAL_STEP
        rank = count("SLURM_PROCID") or 0
        tasks = count("SLURM_STEP_NUM_TASKS") or count("SLURM_NTASKS") if in_step or rank else 1
        layout = environment.get("SLURM_STEP_TASKS_PER_NODE", "")
        # A step without GPUs still inherits the job's list.
        of_job = "" if in_step else environment.get("SLURM_JOB_GPUS", "")
        gpus = [
            int(each)
            for each in environment.get("SLURM_STEP_GPUS", of_job).split(",")
            if _count(each) is not None
        ]
        binding = ("SLURM_GPUS_PER_TASK", "SLURM_GPU_BIND", "SLURM_TRES_BIND", "SLURM_TRES_PER_TASK")
        local_tasks = _tasks_on(count("SLURM_NODEID") or 0, layout) if in_step or rank else 1
        ranks = [rank, tasks, count("SLURM_LOCALID"), local_tasks]
        ranks = next((own for names in _LAUNCHERS if None not in (own := list(map(count, names)))), ranks)
        return Placement(
            job=environment.get("SLURM_JOB_ID"),
            nodes=count("SLURM_JOB_NUM_NODES"),
            rank=ranks[0] or 0,
            tasks=max(ranks[1] or 1, (ranks[0] or 0) + 1),
            local_rank=ranks[2] or 0,
            local_tasks=ranks[3],
            gpus=gpus,
            gpu_count=len(gpus) or count("SLURM_GPUS_ON_NODE") or 0,
            gpus_bound=any(name in environment for name in binding),
        )


class GpuAccess(NamedTuple):
    function: Function
    uuid: str | None
    file: str | None  # OPEN, DENIED or MISSING


class Task(NamedTuple):
    placement: Placement
    settings: dict[str, Setting]  # NCCL's, and those of CUDA, ROCm and PyTorch
    missed: list[Setting]  # lines of NCCL's files that it does not take
    unread: list[str]  # why a file of NCCL's is not among them
    memlock: tuple[int | None, int | None]  # the soft and hard limit in bytes; None for unlimited
    locks_any: bool  # it has CAP_IPC_LOCK, which lifts that limit
    cpus: frozenset[int] | None  # None: it may run on all
    hidden: list[str]  # parts of sysfs
    gpus: list[GpuAccess]
    lacking: list[str]  # the GPU driver's common device files that it cannot open
    verbs: dict[str, str]  # by RDMA device, where that is known: OPEN, DENIED or MISSING
    gids: dict[str, dict[int, Gid]]  # by port key, where NCCL's choice is not evident from the port
    layout: dict[str, Function]  # from NCCL's topology file
    layout_error: str | None
