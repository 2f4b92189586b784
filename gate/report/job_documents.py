"""What the view of a job gives and its layout takes. --json prints it as it is."""

from __future__ import annotations

from typing import Literal, TypedDict

from gate.model.path import PathJson
from gate.model.record import GpuJson
from gate.report.documents import Cabled, NodeFinding, View
from gate.report.nccl_documents import Difference, FirstFailure, Merged, Rings, WarningRow

Measure = Literal["traffic", "errors", "retries", "congestion"]
TroubleFollows = Literal["hardware", "placement", "software", "neither", "unknown"]


class PortCell(Cabled, total=False):
    """One port of one node over a job's window."""

    node: str
    rail: str | None
    name: str | None
    device: str | None
    port: int | None
    sent: int | None
    received: int | None
    traffic: int | None
    gbps: float | None  # sent, over the whole window
    errors: int
    links_lost: int
    retries: int
    congestion: int
    deltas: dict[str, int]
    marks: list[Measure]  # those that are over their thresholds
    odd: list[Measure]
    blind: list[str]
    steps: list[str]  # of the repair, where the site's check has its own
    outage: str  # the switch through which the link was lost


class Conclusion(TypedDict, total=False):
    """On a job, with its ports, or on an NCCL log, with its nodes."""

    kind: str
    text: str
    at: list[PortCell]
    nodes: str
    weight: str  # strong, likely or possible
    rests_on: list[str]
    action: str  # text ends with it
    folded: list[str]  # the like lines that this one stands for


class RankRow(TypedDict):
    rank: int | None
    node: str
    gpu: str | None
    network: str | None
    offered: list[str]
    hcas: list[str]
    rails: list[str]
    near: list[str]
    gpudirect: bool | None
    problems: list[str]


class NcclLog(TypedDict):
    ranks: list[RankRow]
    problems: list[Conclusion]
    warnings: list[WarningRow]
    first_failure: FirstFailure | None
    setup: dict[str, str]  # the versions, plugins and settings that the ranks share
    differences: list[Difference]
    rings: Rings
    merged: list[Merged]


class Refusal(TypedDict):
    node: str
    time: str
    check: str


class RailRates(TypedDict):
    """The Gb/s that the median node of each job sent, and the least of the slow job."""

    rail: str
    gbps: float | None
    against_gbps: float | None
    change: float | None
    slowest: str | None
    slowest_gbps: float | None


class VersionChange(TypedDict):
    part: str
    job: list[str]
    against: list[str]


class Comparison(TypedDict):
    """The good run. Under the keys job and against stands what only the one or the other had."""

    job: str
    nodeset: str
    start: str | None
    seconds: float | None
    rails: list[RailRates]
    nodes: dict[str, str]
    leaves: dict[str, list[str]]
    leaves_a_rail: dict[str, int]  # 0 where they are not known
    versions: list[VersionChange]
    follows: TroubleFollows
    text: str


class JobView(View, total=False):
    job: str | None
    state: str | None
    user: str | None
    name: str | None
    restart: int | None
    restarts: list[int]
    start: str | None
    seconds: float | None
    nodeset: str
    shared: str
    refused: list[Refusal]
    conclusions: list[Conclusion]
    looked_at: list[str]
    not_looked_at: list[str]
    running: bool
    against: Comparison | None
    cells: list[PortCell]
    findings: list[NodeFinding]
    path: PathJson | None
    gpus: dict[str, list[GpuJson]]  # by node
    nccl: NcclLog | None
