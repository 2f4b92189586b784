"""What a report and the doctor look up in Slurm. Every function raises SlurmError."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from gate.model.cluster import NodeState
from gate.model.job import FENCE_PREFIX
from gate.scheduler.commands import Commands, SlurmError
from gate.scheduler.jobs import gpu_count
from gate.scheduler.slurm import NODE_FIELDS, Slurm, parse_nodes

# The states of a job whose epilogs may be yet to run.
RUNNING = ("RUNNING", "SUSPENDED", "STOPPED", "COMPLETING")
_NO_SUCH_JOB = ("Invalid job id", "accounting storage is disabled")
_NO_NODES = ("None assigned", "n/a", "(null)")
# squeue's codes for sacct's fields.
_IN_SQUEUE = {
    **{"jobid": "%i", "jobidraw": "%A", "state": "%T", "nodelist": "%N"},
    **{"user": "%u", "jobname": "%j", "start": "%S", "end": "%e"},
}
_JOB_FIELDS = ("jobid", "state", "starttime", "restartcnt", "numnodes", "reservation", "reason")


class Fleet(NamedTuple):
    nodes: dict[str, NodeState]
    gres: dict[str, str]

    def gpus(self, node: str) -> int:
        return gpu_count(self.gres.get(node, ""))


def fleet(slurm: Slurm) -> Fleet:
    """Slurm.nodes with each node's generic resources, still in one call."""
    terminator = "~" + os.urandom(4).hex()
    layout = "".join(f"{field}:|," for field in ("gres", *NODE_FIELDS)) + f"reason:{terminator}"
    *rows, rest = slurm.commands.call("sinfo", "-h", "-a", "-N", "-O", layout).split(terminator + "\n")
    parts = [row.partition("|")[::2] for row in rows]
    nodes = parse_nodes("".join(f"{row}{terminator}\n" for _, row in parts) + rest, terminator)
    return Fleet(nodes, {row.partition("|")[0]: gres for gres, row in parts})


class JobState(NamedTuple):
    id: str  # as the hooks know it: a task of an array has a number of its own
    state: str
    nodes: str
    user: str
    name: str


def sacct(commands: Commands, fields: Sequence[str], *options: str) -> str:
    """A line for each of any user's jobs, with | between the fields."""
    return commands.call("sacct", "-n", "-P", "-X", "-a", *options, "-o", ",".join(fields))


def _job_rows(slurm: Slurm, id: str, *fields: str) -> Iterator[list[str]]:
    """The controller's, and once those are used up, the accounting's. Only the last field may have a |."""
    layout = "|".join(_IN_SQUEUE[field] for field in fields)
    for ask in (
        partial(slurm.commands.call, "squeue", "-h", "-a", "-r", "-t", "all", "-j", id, "-o", layout),
        partial(sacct, slurm.commands, fields, "-j", id),
    ):
        try:
            rows = [line.split("|", len(fields) - 1) for line in ask().split("\n")]
        except SlurmError as error:
            if not any(words in str(error) for words in _NO_SUCH_JOB):
                raise
            continue
        yield from (row for row in rows if len(row) == len(fields))


def job(slurm: Slurm, id: str) -> JobState | None:
    """id may be that of a task, as in 41_7. The controller forgets a job minutes after its end."""
    fields = ("jobid", "jobidraw", "state", "nodelist", "user", "jobname")
    for shown, raw, state, nodes, user, name in _job_rows(slurm, id, *fields):
        if id in (shown, raw):
            return JobState(raw, state, "" if nodes in _NO_NODES else nodes, user, name)
    return None


def job_times(slurm: Slurm, id: str) -> tuple[float, float | None] | None:
    """When the job's last run started, and when it ended if it has. id is the one that the hooks know."""
    for raw, state, start, end in _job_rows(slurm, id, "jobidraw", "state", "start", "end"):
        # For a job that waits or runs, squeue gives the times that it expects.
        if raw == id and state != "PENDING" and start.isdecimal():
            return float(start), float(end) if end.isdecimal() and state not in RUNNING else None
    return None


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
        if found := re.fullmatch(r"(\d+)\|(\w+)\|(\d+)\|(\d{1,9})\|(\d+)\|(.*?)\|(.*)\|", line.strip()):
            id, state, start, restart, nodes, reservation, reason = found.groups()
            state = "PROLOG" if reason == "Prolog" and state == "RUNNING" else state
            is_sweep = reservation.startswith(FENCE_PREFIX)
            jobs.append(NodeJob(id, state, float(start), int(restart), nodes == "1", is_sweep))
    return sorted(jobs, key=lambda job: job.start)
