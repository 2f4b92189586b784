"""What a source of causes takes, and what it gives."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Callable, NamedTuple, Union

from gate.model.path import PathJson
from gate.model.record import Record, WindowJson
from gate.report.documents import NodeFinding
from gate.report.job_documents import NcclLog, PortCell
from gate.report.sources import Sources


class JobRun(NamedTuple):
    """One run of a job, as the journals and Slurm know it."""

    id: str
    nodes: Sequence[str]
    start: float | None = None
    end: float | None = None  # of a running job, when its counters were last read
    running: bool = False
    records: Sequence[Record] = ()  # each node's epilog, or in that form its last reading of a running job
    windows: Mapping[str, WindowJson] = {}  # by node; none is a missing one
    cells: Sequence[PortCell] = ()
    findings: Sequence[NodeFinding] = ()  # the epilogs'
    path: PathJson | None = None
    nccl: NcclLog | None = None
    good: JobRun | None = None  # the run of --against
    leaves: Mapping[str, Mapping[str, str]] = {}  # only with --against: by rail, each leaf's id and name

    @property
    def seconds(self) -> float | None:
        measured = max((window["seconds"] or 0 for window in self.windows.values()), default=None)
        return self.end - self.start if measured is None and self.start and self.end else measured

    @property
    def one_node(self) -> bool:
        return len(self.nodes) < 2 and not any(window.get("multi_node") for window in self.windows.values())

    @property
    def had_to_wait(self) -> bool:
        return any("congestion" in cell["marks"] for cell in self.cells)

    def has_part_of(self, node: str) -> bool:
        """Whether it had only some of the node's GPUs, or another job beside it."""
        return node in self.windows and not self.windows[node].get("whole_node")

    def by_profile(self) -> list[list[str]]:
        """The nodes that have a window, in groups that can be compared."""
        groups: dict[str | None, list[str]] = {}
        for record in (record for record in self.records if record["node"] in self.windows):
            groups.setdefault(record["profile"], []).append(record["node"])
        return list(groups.values())

    def tempered(self, cause: LikelyCause, in_network: bool = False) -> LikelyCause:
        """A fault is only a possible cause where the job may not have used the device."""
        if in_network and self.one_node:
            doubt = "the job had one node, and may not have used the network"
        elif not in_network and cause.nodes and all(map(self.has_part_of, cause.nodes)):
            doubt = "the job had only a part of the node, and may not have used the device"
        else:
            return cause
        return cause._replace(weight=Weight.POSSIBLE, rests_on=f"{cause.rests_on}, but {doubt}")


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
    in_both: bool = False  # the run of --against had it too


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
