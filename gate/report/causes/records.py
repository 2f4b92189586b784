"""What a source of causes takes, and what it gives."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Callable, NamedTuple, Union

from gate.model.path import PathJson
from gate.model.record import Record, WindowJson
from gate.report.documents import NcclLog, NodeFinding, PortCell
from gate.report.sources import Sources


class JobRun(NamedTuple):
    """One run of a job, as the journals and Slurm know it."""

    id: str
    nodes: Sequence[str]
    start: float | None = None
    end: float | None = None  # of a running job, when its counters were last read
    running: bool = False
    records: Sequence[Record] = ()  # the epilog of each node that has one
    windows: Mapping[str, WindowJson] = {}  # by node; none is a missing one
    cells: Sequence[PortCell] = ()
    findings: Sequence[NodeFinding] = ()  # the epilogs'
    path: PathJson | None = None
    nccl: NcclLog | None = None


class Weight(IntEnum):
    POSSIBLE = 1  # a lead, which a healthy job can show too
    LIKELY = 2  # a symptom that was measured during the job
    STRONG = 3  # a fault on the job's own path, during the job


class LikelyCause(NamedTuple):
    kind: str
    weight: Weight
    nodes: Collection[str]
    text: str  # what is wrong and where, in whole sentences
    rests_on: str  # the evidence, as in "the health check at 02:14 UTC"
    action: str = ""  # what to do, in whole sentences
    # Several causes with the same kind and this same text are folded into it. "{nodes}" stands for their nodes.
    folded: str = ""
    at: Sequence[PortCell | NodeFinding] = ()  # its ports or devices


class LookedAt(NamedTuple):
    """Evidence that was there to be read, as in "the kernel's log". It is listed with its nodes."""

    what: str
    nodes: Collection[str] = ()


class NotSeen(NamedTuple):
    """Evidence that was not. Those with the same words are folded: "WHAT on NODES: WHY"."""

    what: str
    why: str
    nodes: Collection[str] = ()


Evidence = Union[LikelyCause, LookedAt, NotSeen]
Source = Callable[[Sources, JobRun], Iterable[Evidence]]
