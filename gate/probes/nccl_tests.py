"""nccl-tests' all_reduce_perf among some nodes, on named HCAs, with the log as proof of the path."""

from __future__ import annotations

import re
import shlex
import time
from collections.abc import Sequence
from typing import NamedTuple

from gate.model.catalogue import NCCL
from gate.model.errors import GateError
from gate.model.sweep import Status
from gate.policy.trials import Trial
from gate.probes import nccl_log
from gate.probes.cuda import gpu_failure
from gate.probes.expected import shared_marks
from gate.probes.host import HOST_SLACK, KILL_AFTER, Finished, Launcher, Task, finished, with_deadline
from gate.probes.reading import NodeReading
from gate.probes.records import MAX_NCCL_LOG, Invocation, RailEnd, Result, Verdict, missing, refuse_oversize
from gate.probes.step import Assignment, Step, gpu_rail_mark
from gate.probes.toolkit import Toolkit

TOOL = "all_reduce_perf"
# Of the marks of the rails that it runs on.
NCCL_SHARE = 0.7
SIZES = (2**16, 2**20, 2**25)
NO_JOB = "the log shows no job"

# A debug line can land in the middle of a row, which is printed in pieces.
_DEBUG_LINE = re.compile(r"[A-Za-z][\w.-]{0,64}:\d{1,9}:\d{1,9} \[\d{1,9}\] .{0,100}?NCCL (INFO|WARN) .*\n?")
_HEADER = re.compile(r"\bsize +count +type\b.{0,80}?busbw")
_COUNT = re.compile(r"[0-9]{1,20}")
_FIGURE = re.compile(r"[0-9]{1,20}(\.[0-9]{1,20})?(e[-+][0-9]{1,2})?")
_WRONG = re.compile(r"# Out of bounds values : ([0-9]{1,20}) ")
_MEAN = re.compile(rf"# Avg bus bandwidth +: ({_FIGURE.pattern})")
_WIRE = re.compile(r"(Got (CQE|completion) (from|with)|remote process exited or there was a network).{0,160}")
_OWN_FAULT = re.compile(r"(Test CUDA failure|Segmentation fault|Caught signal|Out Of Memory).{0,160}")
_CUDA_FAILURE = re.compile(r"^([\w.-]{1,64}):.{0,200}?(?:CUDA|Cuda) failure.{0,200}", re.MULTILINE)
_OPEN_MPI = r"(?<=\d\] )Error: |An error occurred in MPI_"
_CAUSE = re.compile(
    rf"{_OWN_FAULT.pattern}|(Test NCCL failure|error while loading|failed to run|{_OPEN_MPI}).{{0,160}}"
)
# A launcher kills the other task when one fails, so only these signals show a crash.
_CRASHES = {128 + signal for signal in (4, 6, 7, 8, 11)}


class Member(NamedTuple):
    """A node with one rail end, or with all. One process drives the GPUs of those ends."""

    toolkit: Toolkit
    ends: Sequence[RailEnd]

    @property
    def gpus(self) -> list[str]:
        return [gpu for gpu in self.toolkit.gpus if any(end.gpu == gpu for end in self.ends)]


class Settings(NamedTuple):
    message_bytes: int = 2**30
    iterations: int = 20
    warmups: int = 5
    seconds: float = 120
    smallest_bytes: int | None = (
        None  # a second size, whose figure counts if the GPUs have no room for the first
    )
    variables: tuple[str, ...] = ()  # each NAME=VALUE


class Row(NamedTuple):
    """Out of place, in GB/s."""

    message_bytes: int
    algorithm_bandwidth: float
    bus_bandwidth: float


class Table(NamedTuple):
    rows: list[Row]
    wrong_values: int | None
    mean_bus_bandwidth: float | None  # Over all sizes, so no measure of the wire. None if the run broke off.

    @property
    def largest(self) -> Row | None:
        return max(self.rows, default=None)


DEFAULTS = Settings()


def all_reduce(members: Sequence[Member], launch: Launcher, settings: Settings = DEFAULTS) -> Result:
    """The figures are bus_gbytes and algorithm_gbytes in GB/s, and gpudirect: 1 if every node had it."""
    clock, commands, status = time.monotonic(), [""] * len(members), None
    verdict = missing({member.toolkit.host.name: _lack(member) for member in members})
    if not verdict:
        tasks = [Task(member.toolkit.host, command(member, settings)) for member in members]
        outcome = launch(tasks, settings.seconds + KILL_AFTER + HOST_SLACK)
        nodes = ",".join(task.host.name for task in tasks)
        end = finished(nodes, "", outcome, time.monotonic() - clock >= settings.seconds)
        verdict, status = judge(end, members), end.exit_status
        commands = [shlex.join(task.argv) for task in tasks]
    ends = (
        Invocation(member.toolkit.host.name, line, status, rail.device, rail.port, rail.gid_index)
        for member, line in zip(members, commands)
        for rail in member.ends
    )
    return verdict.result("nccl", ends, settings.message_bytes, clock)


def _lack(member: Member) -> str | None:
    if TOOL not in member.toolkit.tools:
        return f"{TOOL} is not installed"
    return None if member.gpus else "no GPU belongs to the rail"


def environment(member: Member) -> dict[str, str]:
    variables = {
        # Without the leading =, mlx5_1 selects mlx5_10 too.
        "NCCL_IB_HCA": "=" + ",".join(f"{end.device}:{end.port}" for end in member.ends),
        "NCCL_NET": "IB",
        "NCCL_IB_DISABLE": "0",
        "NCCL_MNNVL_ENABLE": "0",  # Else NVLink carries the traffic between the nodes of one rack.
        "NCCL_DEBUG": "INFO",
        "NCCL_DEBUG_SUBSYS": "INIT,NET",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "CUDA_VISIBLE_DEVICES": ",".join(str(member.toolkit.gpus.index(gpu)) for gpu in member.gpus),
        "NCCL_TESTS_DEVICE": "0",
    }
    # NCCL takes one index for all HCAs; where they differ, it picks each one's by the address family.
    indexes = {end.gid_index for end in member.ends}
    if len(indexes) == 1 and None not in indexes:
        variables["NCCL_IB_GID_INDEX"] = str(indexes.pop())
    if any(end.gid_ipv6 for end in member.ends):
        variables["NCCL_IB_ADDR_FAMILY"] = "AF_INET6"
    if any(end.efa for end in member.ends):
        del variables["NCCL_NET"]  # The plugin's name differs by release, so the log has to show it at work.
    return variables


def command(member: Member, settings: Settings, log: bool = True) -> list[str]:
    """Not pinned: NCCL moves its own threads to each GPU's NUMA node."""
    variables = [
        f"{name}={value}" for name, value in environment(member).items() if log or "DEBUG" not in name
    ]
    largest, smallest = settings.message_bytes, settings.smallest_bytes or settings.message_bytes
    test = [member.toolkit.tools[TOOL], "-b", str(smallest), "-e", str(largest)]
    test += ["-f", str(largest // smallest)] if smallest < largest else []
    test += [
        "-g",
        str(len(member.gpus)),
        "-c",
        "1",
        "-n",
        str(settings.iterations),
        "-w",
        str(settings.warmups),
    ]
    argv = ["env", *(["-u", "NCCL_DEBUG_FILE"] if log else []), *variables, *settings.variables, *test]
    return with_deadline(argv, settings.seconds)


def judge(end: Finished, members: Sequence[Member]) -> Verdict:
    try:
        table, ranks = parse(end.output), nccl_log.parse(end.output)
    except GateError as error:
        return end.crash(str(error))
    if end.exit_status and (failure := _gpu_failure(end, members)):
        return failure
    # To the survivor, a rank that crashed looks like a network error.
    if end.exit_status in _CRASHES or end.saying(_OWN_FAULT):
        return end._replace(timed_out=False).breakdown(_CAUSE)
    if table.wrong_values:
        return Verdict(Status.FAILED, f"{end.node}: {table.wrong_values} values arrived wrong")
    if end.exit_status:
        words = None if end.timed_out else end.saying(_WIRE)  # A rank that hung looks like one too.
        return Verdict(Status.FAILED, words) if words else end.breakdown(_CAUSE)
    if not table.largest or table.mean_bus_bandwidth is None:
        return end.crash(f"{TOOL} printed no figure")
    return _proven(table.largest, ranks, members)


def _gpu_failure(end: Finished, members: Sequence[Member]) -> Verdict | None:
    """A line starts with its host's name. Where that is no node's name, the run has failed for both."""
    for line in _CUDA_FAILURE.finditer(end.output):
        if words := gpu_failure(line[0]):
            host = line[1].partition(".")[0]
            if host in (member.toolkit.host.name for member in members):
                return end._replace(node=host).gpu_failure(words)
            return Verdict(Status.FAILED, f"{line[1]}: {words}")
    return None


def _proven(row: Row, ranks: list[nccl_log.Rank], members: Sequence[Member]) -> Verdict:
    count = sum(len(member.gpus) for member in members)
    if (logged := [rank.rank for rank in ranks]) != list(range(count)):
        # The lines of many ranks can cut into each other. Tasks that ran apart number theirs each from 0.
        if any(rank and rank >= max(len(member.gpus) for member in members) for rank in logged):
            return Verdict(Status.UNPROVEN, f"the log does not show each of the {count} ranks once")
        return Verdict(Status.UNPROVEN, f"{NO_JOB} of {count} ranks; was {TOOL} built with MPI?")
    gpudirect = True
    for member in members:  # By rank, since a node's name need not be its host name.
        own, ranks = ranks[: len(member.gpus)], ranks[len(member.gpus) :]
        if doubt := _doubt(member, own):
            return Verdict(Status.UNPROVEN, f"{member.toolkit.host.name}: {doubt}")
        gpudirect &= all(rank.gpudirect for rank in own if rank.used or rank.network == nccl_log.LIBFABRIC)
    figures = {"bus_gbytes": row.bus_bandwidth, "algorithm_gbytes": row.algorithm_bandwidth}
    return Verdict(Status.OK, figures={**figures, "gpudirect": float(gpudirect)})


def _doubt(member: Member, ranks: list[nccl_log.Rank]) -> str | None:
    for rank in ranks:
        if rank.network not in (*nccl_log.RDMA_NETWORKS, None):
            return f"the traffic went over {rank.network}"
        if rank.gpu and rank.gpu not in member.gpus:
            return f"the test ran on GPU {rank.gpu}, not on {', '.join(member.gpus)}"
    if all(rank.network == nccl_log.LIBFABRIC for rank in ranks):
        return None  # That plugin takes the adapters beside each GPU, and does not log which.
    named = {nccl_log.Hca(end.device, end.port) for end in member.ends}
    used = {hca for rank in ranks for hca in rank.used}
    if named - used:  # NCCL skips a port that is down without a word.
        return f"no traffic went over {', '.join(map(str, sorted(named - used)))}"
    if used - named:
        return f"traffic also went over {', '.join(map(str, sorted(used - named)))}"
    return None


def parse(output: str) -> Table:
    """The first table in the output. Its header says where the columns are: they differ by version."""
    refuse_oversize(output, MAX_NCCL_LOG, "nccl-tests' output")
    output = _DEBUG_LINE.sub("", output)
    header = _HEADER.search(output)
    if not header:
        return Table([], None, None)
    column = len(header[0].split()) - 1
    mean = _MEAN.search(output, header.end())
    body = output[header.end() : mean.start() if mean else None]
    rows = [
        Row(int(cells[0]), float(cells[column - 1]), float(cells[column]))
        for cells in map(str.split, body.splitlines())
        if len(cells) > column
        and all(map(_COUNT.fullmatch, cells[:2]))
        and all(map(_FIGURE.fullmatch, cells[column - 2 : column + 1]))
    ]
    wrong = _WRONG.search(body)
    return Table(rows, int(wrong[1]) if wrong else None, float(mean[1]) if mean else None)


def _run_step(work: Assignment) -> Result:
    assert work.launch
    members = [Member(node.toolkit, list(map(node.reading.end, work.rails))) for node in work.nodes]
    return all_reduce(members, work.launch, Settings(work.message_bytes or DEFAULTS.message_bytes))


def bus_mark(reading: NodeReading, rails: Sequence[str]) -> float:
    """The lowest good bus bandwidth in GB/s on these rails at once; 0 where their paths give none."""
    alone = {rail: gpu_rail_mark(reading, rail) or 0 for rail in rails}
    paths = {rail: reading.gpu_path(rail) or [] for rail in rails}
    return NCCL_SHARE * sum(shared_marks(alone, paths).values()) / 8


def _judge_step(work: Assignment, result: Result) -> list[Trial]:
    mark = bus_mark(work.nodes[0].reading, work.rails)
    return [work.trial(result, result.figures.get("bus_gbytes"), mark or None, "GB/s")]


STEPS = [
    Step(
        NCCL,
        TOOL,
        "nccl-tests",
        _run_step,
        _judge_step,
        rails="each+all",
        needs_gpu=True,
        one_job=True,
        sizes=SIZES,
    )
]
