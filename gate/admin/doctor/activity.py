"""What Slurm knows of one node's recent past. Every function raises SlurmError."""

from __future__ import annotations

import re
from typing import NamedTuple

from gate.model.job import FENCE_PREFIX
from gate.scheduler.commands import Commands

_JOB_FIELDS = ("jobid", "state", "starttime", "restartcnt", "numnodes", "reservation", "reason")


class NodeStart(NamedTuple):
    boot: float
    slurmd: float


class NodeJob(NamedTuple):
    id: str
    state: str  # as squeue names it, or PROLOG while the job's prologs run
    start: float
    restart: int
    alone: bool  # it has no other node
    is_sweep: bool


def node_start(commands: Commands, node: str) -> NodeStart | None:
    """When the node booted and its slurmd started. None if slurmd has not registered."""
    listing = commands.call("scontrol", "-a", "-o", "show", "node", node)
    found = re.search(r"\bBootTime=(\d+) SlurmdStartTime=(\d+)\b", listing)
    return NodeStart(float(found[1]), float(found[2])) if found else None


def jobs_on(commands: Commands, node: str) -> list[NodeJob]:
    """The node's jobs, oldest first. The controller forgets a job some minutes after its end."""
    layout = ",".join(f"{field}:|" for field in _JOB_FIELDS)
    listing = commands.call("squeue", "--local", "-h", "-a", "-t", "all", "-w", node, "-O", layout)
    jobs = []
    for line in listing.split("\n"):
        if found := re.fullmatch(r"(\d+)\|(\w+)\|(\d+)\|(\d+)\|(\d+)\|(.*?)\|(.*)\|", line.strip()):
            id, state, start, restart, nodes, reservation, reason = found.groups()
            state = "PROLOG" if reason == "Prolog" and state == "RUNNING" else state
            is_sweep = reservation.startswith(FENCE_PREFIX)
            jobs.append(NodeJob(id, state, float(start), int(restart), nodes == "1", is_sweep))
    return sorted(jobs, key=lambda job: job.start)
