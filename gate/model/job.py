"""The job that a hook runs for, from the few variables that its owner cannot choose."""

from __future__ import annotations

import os

from gate.typed import NamedTuple

FENCE_PREFIX = "gate-sweep-"
# The Comment of the sweep's jobs, and the start of the AdminComment that the gate gives a user's job.
SWEEP_COMMENT, ADMIN_COMMENT = "gate-sweep", "slurm-gate: "


class Job(NamedTuple):
    id: str
    restart: int | None
    multi_node: bool
    gpus: int | None  # how many it has on this node, where Slurm says
    is_sweep: bool  # the sweep's, on a node that it has fenced
    is_test: bool = False  # the sweep's, on any node
    failed: bool = False  # in an epilog: it has ended with an error
    heterogeneous: bool = False


def _number(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isascii() and value.isdigit() else None


def current_job() -> Job | None:
    id = _number("SLURM_JOB_ID")
    if id is None:
        return None
    nodes = os.environ.get("SLURM_JOB_NODELIST") or os.environ.get("SLURM_NODELIST", "")
    gpus = os.environ.get("SLURM_JOB_GPUS")
    # Only an operator can make a reservation, and Slurm itself vouches for the owner.
    fenced = os.environ.get("SLURM_JOB_RESERVATION", "").startswith(FENCE_PREFIX)
    return Job(
        id=str(id),
        restart=_number("SLURM_JOB_RESTART_COUNT"),
        multi_node=(_number("SLURM_JOB_NUM_NODES") or 1) > 1 or "," in nodes or "[" in nodes,
        gpus=gpus.count(",") + 1 if gpus else None,
        is_sweep=fenced and _number("SLURM_JOB_UID") == 0,
        is_test=os.environ.get("SLURM_JOB_COMMENT") == SWEEP_COMMENT and _number("SLURM_JOB_UID") == 0,
        failed=bool(_number("SLURM_JOB_EXIT_CODE")),
        heterogeneous=bool(_number("SLURM_HET_JOB_ID")),
    )
