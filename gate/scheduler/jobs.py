"""The sweep's reservations, jobs and steps."""

from __future__ import annotations

import math
import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

from gate.model.job import FENCE_PREFIX
from gate.scheduler.commands import Commands, SlurmError, environment

# The limit on locked memory must be slurmd's, not that of the sweep's host, and a tool may use any CPU.
_EVERY_STEP = ("--quiet", "--chdir=/", "--export=ALL", "--propagate=NONE", "--cpu-bind=none", "--mem=0")


class SweepJob(NamedTuple):
    id: str
    name: str
    state: str  # pending, running, completing, ...
    nodes: str


class Machine(NamedTuple):
    address: str  # where slurmctld reaches it
    gpus: int  # as Slurm counts them


class Placement(NamedTuple):
    """Where a job may run: on all of nodes, or else on any one that is not excluded."""

    partitions: Sequence[str]
    nodes: Sequence[str] = ()
    excluded: Sequence[str] = ()
    reservation: str | None = None
    gpus: int = 0  # on each node


def fold(nodes: Iterable[str]) -> str:
    return str(NodeSet.fromlist(list(nodes), resolver=RESOLVER_NOGROUP))


def unfold(nodes: str) -> list[str]:
    return list(NodeSet(nodes or None, resolver=RESOLVER_NOGROUP))


def _minutes(seconds: float) -> int:
    return math.ceil(seconds / 60)


def machines(commands: Commands) -> dict[str, Machine]:
    listing = commands.call("sinfo", "-h", "-a", "-N", "-O", "nodelist:|,nodeaddr:|,gres:")
    rows = (line.strip().split("|", 2) for line in listing.splitlines())
    return {row[0]: Machine(row[1] or row[0], gpu_count(row[2])) for row in rows if len(row) == 3}


def gpu_count(gres: str) -> int:
    """From a text such as gpu:h100:8(S:0,1),nic:4."""
    return sum(map(int, re.findall(r"(?:^|,)gpu:(?:[^,()]*:)?([0-9]+)(?=[(,]|$)", gres)))


def reserve(commands: Commands, name: str, nodes: Sequence[str], seconds: float | None = None) -> None:
    """Keeps all jobs but root's off the nodes. One with an end also goes once it has had no job for a minute."""
    flags = "flags=maint,ignore_jobs" + (",purge_comp=1:00" if seconds else "")
    when = ("starttime=now", f"duration={_minutes(seconds) if seconds else 'infinite'}")
    who = (f"reservationname={name}", f"nodes={fold(nodes)}", "users=root")
    commands.call("scontrol", "create", "reservation", *who, *when, flags)


def sweep_jobs(commands: Commands) -> list[SweepJob]:
    """Root's alone: anyone can give a job such a name."""
    listing = commands.call("squeue", "-h", "-a", "--user=root", "-o", "%i|%T|%N|%j")
    rows = (line.split("|", 3) for line in listing.splitlines())
    return [
        SweepJob(row[0], row[3], row[1].lower(), row[2])
        for row in rows
        if len(row) == 4 and row[3].startswith(FENCE_PREFIX)
    ]


def cancel(commands: Commands, jobs: Sequence[str]) -> None:
    commands.call("scancel", "--quiet", *jobs)


def job_options(name: str, where: Placement, seconds: float, at_most: float, wait: float) -> list[str]:
    """A new job with whole nodes. Its own task gets one CPU of each, and later steps all of them.

    It leaves the queue by itself after wait seconds.
    """
    count = len(where.nodes) or 1
    options = [f"--job-name={name}", f"--nodes={count}", f"--ntasks={count}", "--exclusive", "--mpi=none"]
    options += [f"--partition={','.join(where.partitions)}", f"--time={_minutes(at_most)}"]
    options.append(f"--immediate={max(math.ceil(wait), 2)}")  # 1 would mean "do not queue"
    if at_most > seconds:
        options.append(f"--time-min={_minutes(seconds)}")
    optional = {
        "nodelist": fold(where.nodes),
        "exclude": fold(where.excluded),
        "reservation": where.reservation,
        # An exclusive job has all GPUs anyway, but its steps get only those that it has asked for.
        "gres": where.gpus and f"gpu:{where.gpus}",
    }
    return options + [f"--{option}={value}" for option, value in optional.items() if value]


def step_options(job: str, nodes: Sequence[str], mpi: str | None = "none") -> list[str]:
    """One task on each node, ranked in this order, beside the job's other steps."""
    options = [f"--jobid={job}", "--overlap", f"--ntasks={len(nodes)}", f"--nodelist={','.join(nodes)}"]
    options.append("--distribution=arbitrary" if len(nodes) > 1 else "--nodes=1")
    return [*options, *([f"--mpi={mpi}"] if mpi else [])]


def one_each(commands: Mapping[str, Sequence[str]]) -> list[str]:
    """The command of a step whose task on each node runs that node's own."""
    cases = "".join(f"{shlex.quote(node)}) exec {shlex.join(argv)};; " for node, argv in commands.items())
    return ["sh", "-c", f'case "$SLURMD_NODENAME" in {cases}esac']


class Srun:
    """A running srun. Its input is a pipe, so the task can tell when the sweep has gone."""

    def __init__(self, commands: Commands, options: Sequence[str], argv: Sequence[str]) -> None:
        try:
            # In a session of its own: on Ctrl-C the sweep ends its jobs in order.
            self.process = subprocess.Popen(
                [commands.path("srun"), *_EVERY_STEP, *options, *argv],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=environment(),
                cwd="/",
                start_new_session=True,
                bufsize=0,
            )
        except OSError as error:
            raise SlurmError(f"srun: {error.strerror}") from None

    def output(self, seconds: float) -> tuple[int | None, str]:
        """The exit status, or None if it had to be ended, and all that it has printed."""
        try:
            printed = self.process.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            self.end(patience=0)
            return None, ""
        return self.process.returncode, printed.decode(errors="replace")

    def end(self, patience: float) -> None:
        """SIGTERM withdraws a job that waits, and ends one that runs."""
        for nudge, seconds in ((self.process.terminate, patience), (self.process.kill, 10)):
            try:
                self.process.wait(seconds)
                return
            except subprocess.TimeoutExpired:
                nudge()
        self.process.wait()


def own_job() -> str | None:
    return os.environ.get("SLURM_JOB_ID")
