"""What a report reads from Slurm."""

from __future__ import annotations

import os
from typing import NamedTuple

from gate.model.cluster import NodeState
from gate.scheduler.commands import SlurmError
from gate.scheduler.jobs import gpu_count
from gate.scheduler.slurm import NODE_FIELDS, Slurm, parse_nodes

_NO_SUCH_JOB = ("Invalid job id", "accounting storage is disabled")
_NO_NODES = ("None assigned", "n/a", "(null)")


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


def job(slurm: Slurm, id: str) -> JobState | None:
    """id may be that of a task, as in 41_7. The controller forgets a job minutes after its end."""
    questions = {
        "squeue": ("-h", "-a", "-r", "-t", "all", "-j", id, "-o", "%i|%A|%T|%N|%u|%j"),
        "sacct": ("-n", "-P", "-X", "-a", "-j", id, "-o", "jobid,jobidraw,state,nodelist,user,jobname"),
    }
    for command, arguments in questions.items():
        try:
            rows = [line.split("|", 5) for line in slurm.commands.call(command, *arguments).split("\n")]
        except SlurmError as error:
            if not any(words in str(error) for words in _NO_SUCH_JOB):
                raise
            continue
        for row in rows:
            if len(row) == 6 and id in row[:2]:
                return JobState(row[1], row[2], "" if row[3] in _NO_NODES else row[3], row[4], row[5])
    return None
