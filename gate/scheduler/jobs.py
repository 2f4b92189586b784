"""The sweep's reservations, jobs and steps."""

from __future__ import annotations

import math
import os
import re
import shlex
import subprocess
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from gate.model.job import FENCE_PREFIX, SWEEP_COMMENT
from gate.model.nodeset import hostlist
from gate.node.programs import run
from gate.scheduler.commands import Commands, SlurmError, environment
from gate.scheduler.srun_errors import cause

# The limit on locked memory must be slurmd's, not that of the sweep's host, and a tool may use any CPU.
_EVERY_STEP = ("--quiet", "--chdir=/", "--export=ALL", "--propagate=NONE", "--cpu-bind=none")
# A job cannot ask for these beside the GPUs that they are parts of.
_GPU_SHARES = ("mps", "shard")
OUTLIVING_A_NODE = ("--no-kill", "--kill-on-bad-exit=0", "--wait=0")


class SweepJob(NamedTuple):
    id: str
    name: str
    state: str  # pending, running, completing, ...
    nodes: str


class Machine(NamedTuple):
    address: str  # where slurmctld reaches it
    gpus: int  # as Slurm counts them
    others: Mapping[str, int] = {}  # its other generic resources, such as NICs
    cpus: int = 0
    memory: int = 0  # megabytes

    @property
    def devices(self) -> dict[str, int]:
        return {"gpu": self.gpus, **self.others}


class Placement(NamedTuple):
    """Where a job may run: on all of nodes, or else on size nodes that are not excluded."""

    partitions: Sequence[str]
    nodes: Sequence[str] = ()
    excluded: Sequence[str] = ()
    reservation: str | None = None
    gpus: int = 0  # on each node
    others: Mapping[str, int] = {}  # likewise
    memory: str = "--mem=0"
    account: str = ""
    qos: str = ""
    size: int = 1
    segment: int = 0


class Rehearsal(NamedTuple):
    """What srun --test-only says."""

    accepted: bool
    preempts: bool
    words: str


class JobStatus(NamedTuple):
    """Where a job stands, or how it ended."""

    id: str
    reason: str  # one of Slurm's codes, such as PartitionDown
    asked_for: str  # nodes
    started: bool
    preempted: bool


def _minutes(seconds: float) -> int:
    return math.ceil(seconds / 60)


def _rows(listing: str, fields: int) -> list[list[str]]:
    """The lines that have all of their fields. The last field may hold the separator."""
    rows = (line.strip().split("|", fields - 1) for line in listing.splitlines())
    return [row for row in rows if len(row) == fields]


def machines(commands: Commands) -> dict[str, Machine]:
    listing = commands.call("sinfo", "-h", "-a", "-N", "-O", "nodelist:|,nodeaddr:|,cpus:|,memory:|,gres:")
    return {
        name: Machine(address or name, gpu_count(gres), other_devices(gres), _count(cpus), _count(memory))
        for name, address, cpus, memory, gres in _rows(listing, 5)
    }


def _count(text: str) -> int:
    return int(text) if text.isdecimal() else 0


def _gres_counts(gres: str) -> Counter[str]:
    """Without amounts such as 4G, which are no devices."""
    counts: Counter[str] = Counter()
    for word in re.sub(r"\(.*?\)", "", gres).split(","):
        counts[word.partition(":")[0]] += _count(word.rpartition(":")[2])
    return counts


def gpu_count(gres: str) -> int:
    """From a text such as gpu:h100:8(S:0,1),nic:4."""
    return _gres_counts(gres)["gpu"]


def other_devices(gres: str) -> dict[str, int]:
    """A site may give its NICs any name, so this is all but the GPUs."""
    return {name: n for name, n in _gres_counts(gres).items() if n and name not in ("gpu", *_GPU_SHARES)}


def reserve(commands: Commands, name: str, nodes: Sequence[str], seconds: float | None = None) -> None:
    """Keeps all jobs but root's off the nodes. One with an end also goes once it has had no job for a minute."""
    flags = "flags=maint,ignore_jobs" + (",purge_comp=1:00" if seconds else "")
    when = ("starttime=now", f"duration={_minutes(seconds) if seconds else 'infinite'}")
    who = (f"reservationname={name}", f"nodes={hostlist(nodes)}", "users=root")
    commands.call("scontrol", "create", "reservation", *who, *when, flags)


@contextmanager
def deleted_if_killed(commands: Commands, reservation: str) -> Iterator[None]:
    """Should this process die meanwhile, a shell deletes the reservation once its job has ended."""
    script = 'read line; for try in $(seq 30); do "$0" delete "reservationname=$1" && break; sleep 2; done'
    with subprocess.Popen(
        ["/bin/sh", "-c", script, commands.path("scontrol"), reservation],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=environment(),
        cwd="/",
        start_new_session=True,
    ) as shell:
        try:
            yield
        finally:
            shell.kill()


def sweep_jobs(commands: Commands) -> list[SweepJob]:
    """Root's alone: anyone can give a job such a name."""
    listing = commands.call("squeue", "-h", "-a", "--user=root", "-o", "%i|%T|%N|%j")
    jobs = [SweepJob(id, name, state.lower(), nodes) for id, state, nodes, name in _rows(listing, 4)]
    return [job for job in jobs if job.name.startswith(FENCE_PREFIX)]


def waiting_in(commands: Commands, reservation: str) -> list[str]:
    """The ids of the pending jobs that ask for it."""
    return commands.call(
        "squeue", "-h", "-a", "-t", "pending", f"--reservation={reservation}", "-o", "%i"
    ).split()


def cancel(commands: Commands, jobs: Sequence[str]) -> None:
    commands.call("scancel", "--quiet", *jobs)


def job_statuses(commands: Commands, name: str) -> list[JobStatus]:
    """Root's jobs of this name that the controller still remembers, the oldest first."""
    layout = "jobid:|,reqnodes:|,nodelist:|,preempttime:|,reason:"
    listing = commands.call("squeue", "-h", "-a", "-t", "all", "--user=root", f"--name={name}", "-O", layout)
    found = [
        JobStatus(id, reason, asked_for, bool(nodes), _count(preempted) > 0)
        for id, asked_for, nodes, preempted, reason in _rows(listing, 5)
    ]
    return sorted(found, key=lambda job: _count(job.id))


def request_options(where: Placement, seconds: float) -> list[str]:
    """What a job with whole nodes asks of the scheduler."""
    count = len(where.nodes) or where.size
    options = [f"--nodes={count}", f"--ntasks={count}", "--exclusive", where.memory]
    options += [f"--partition={','.join(where.partitions)}", f"--time={_minutes(seconds)}"]
    # An exclusive job has all devices anyway, but its steps get only those that it has asked for.
    devices = {"gpu": where.gpus, **where.others}
    optional = {
        "nodelist": hostlist(where.nodes),
        "exclude": hostlist(where.excluded),
        "reservation": where.reservation,
        "gres": ",".join(f"{name}:{count}" for name, count in devices.items() if count),
        "account": where.account,
        "qos": where.qos,
        "segment": where.segment,
    }
    return options + [f"--{option}={value}" for option, value in optional.items() if value]


def job_options(name: str, where: Placement, seconds: float, at_most: float, wait: float) -> list[str]:
    """A new job with whole nodes. Its own task gets one CPU of each, and later steps all of them.

    It leaves the queue by itself after wait seconds.
    """
    options = [f"--job-name={name}", f"--comment={SWEEP_COMMENT}", "--mpi=none"]
    options += request_options(where, at_most)
    options.append(f"--immediate={max(math.ceil(wait), 2)}")  # 1 would mean "do not queue"
    if at_most > seconds:
        options.append(f"--time-min={_minutes(seconds)}")
    return options


def rehearse(commands: Commands, options: Sequence[str]) -> Rehearsal:
    """Puts a job to the controller without submitting it."""
    argv = [commands.path("srun"), "--test-only", f"--comment={SWEEP_COMMENT}", *options, "true"]
    result = run(argv, commands.seconds_left(), environment())
    if result.status is None:
        raise SlurmError(result.errors)
    return Rehearsal(result.status == 0, "Preempts:" in result.errors, cause(result.errors.splitlines()[-8:]))


def step_options(job: str, nodes: Sequence[str], mpi: str | None = "none") -> list[str]:
    """One task on each node, ranked in this order, beside the job's other steps."""
    options = [f"--jobid={job}", "--overlap", f"--ntasks={len(nodes)}", f"--nodelist={','.join(nodes)}"]
    options += ["--distribution=arbitrary" if len(nodes) > 1 else "--nodes=1", "--mem=0"]  # all of the job's
    return [*options, *([f"--mpi={mpi}"] if mpi else [])]


def mpi_job_options(where: Placement, cpus: int, seconds: float, mpi: str | None) -> list[str]:
    """For a person's srun: a new job with one task on each whole node, ranked in the order of where.nodes."""
    options = [each for each in request_options(where, seconds + 60) if not each.startswith("--node")]
    options += [f"--nodelist={','.join(where.nodes)}", "--distribution=arbitrary"]
    options.append(f"--cpus-per-task={cpus}")  # --exclusive gives the job all CPUs, and its task only these
    return [
        *options,
        "--cpu-bind=none",
        "--propagate=NONE",
        "--kill-on-bad-exit=1",
        *([f"--mpi={mpi}"] if mpi else []),
    ]


def one_each(commands: Mapping[str, Sequence[str]]) -> list[str]:
    """The command of a step whose task on each node runs that node's own."""
    # Each command is written once, since Linux limits an argument to 128 KiB.
    nodes_of: dict[tuple[str, ...], list[str]] = {}
    for node, argv in commands.items():
        nodes_of.setdefault(tuple(argv), []).append(shlex.quote(node))
    if len(nodes_of) == 1:
        return list(next(iter(nodes_of)))
    cases = "".join(f"{'|'.join(nodes)}) exec {shlex.join(argv)};; " for argv, nodes in nodes_of.items())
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
                # Open MPI 5 does not start without HOME, which a systemd unit lacks.
                env={"HOME": os.path.expanduser("~"), **environment(), **commands.exported},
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
