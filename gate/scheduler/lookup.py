"""What a report and the doctor look up in Slurm. Every function raises SlurmError."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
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


def _job_rows(slurm: Slurm, questions: dict[str, tuple[str, ...]], fields: int) -> Iterator[list[str]]:
    """Each command is run only once the rows of the one before are used up."""
    for command, arguments in questions.items():
        try:
            lines = slurm.commands.call(command, *arguments).split("\n")
        except SlurmError as error:
            if not any(words in str(error) for words in _NO_SUCH_JOB):
                raise
            continue
        yield from (row for line in lines if len(row := line.split("|", fields - 1)) == fields)


def job(slurm: Slurm, id: str) -> JobState | None:
    """id may be that of a task, as in 41_7. The controller forgets a job minutes after its end."""
    questions = {
        "squeue": ("-h", "-a", "-r", "-t", "all", "-j", id, "-o", "%i|%A|%T|%N|%u|%j"),
        "sacct": ("-n", "-P", "-X", "-a", "-j", id, "-o", "jobid,jobidraw,state,nodelist,user,jobname"),
    }
    for row in _job_rows(slurm, questions, 6):
        if id in row[:2]:
            return JobState(row[1], row[2], "" if row[3] in _NO_NODES else row[3], row[4], row[5])
    return None


def job_times(slurm: Slurm, id: str) -> tuple[float, float | None] | None:
    """When the job's last run started, and when it ended if it has. id is the one that the hooks know."""
    questions = {
        "squeue": ("-h", "-a", "-r", "-t", "all", "-j", id, "-o", "%A|%T|%S|%e"),
        "sacct": ("-n", "-P", "-X", "-a", "-j", id, "-o", "jobidraw,state,start,end"),
    }
    for row in _job_rows(slurm, questions, 4):
        # For a job that waits or runs, squeue gives the times that it expects.
        if row[0] == id and row[1] != "PENDING" and row[2].isdecimal():
            return float(row[2]), float(row[3]) if row[3].isdecimal() and row[1] not in RUNNING else None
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
