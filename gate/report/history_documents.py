"""What the view of a period gives and its layout takes. --json prints it as it is."""

from __future__ import annotations

from typing import Literal, TypedDict

from gate.policy.endings import Ending
from gate.report.documents import View

Owner = Literal["gate", "other"]


class PastDrain(TypedDict):
    """since and until are the drain's own. gpu_hours is its share of the period."""

    node: str
    check: str | None
    since: str
    until: str | None
    gpu_hours: float | None
    owner: Owner
    cause: str
    part: str | None
    reason: str
    id: str | None
    ending: Ending | None
    repair_seconds: int | None  # until the node was in service again


class Hours(TypedDict):
    gate: float
    other: float


class Week(Hours):
    week: str  # its Monday


class Cause(TypedDict):
    cause: str
    owner: Owner
    drains: int
    gpu_hours: float
    median_repair: int | None


class Repairs(TypedDict):
    """Of the gate's drains that ended in the period. Times are seconds."""

    ended: int
    no_person: int
    endings: dict[str, int]
    median: int | None
    ninetieth: int | None
    longest: int | None


class RepeatNode(TypedDict):
    node: str
    drains: int
    gpu_hours: float
    causes: list[str]


class RepeatPart(TypedDict):
    part: str
    profile: str | None
    drains: int
    nodes: list[str]
    causes: list[str]


class Unreached(TypedDict):
    node: str
    tested: str | None
    age: int | None
    state: str


class FailingJobs(TypedDict):
    node: str
    jobs: int
    failed: int
    expected: float
    users: int


class Accounting(TypedDict):
    since: str
    jobs: int
    users: int
    nodes: list[FailingJobs]


class Gap(TypedDict):
    since: str
    until: str
    seconds: int
    gpu_hours: float  # within it, of the drains that ended at some time in it


class HistoryView(View):
    since: str
    until: str
    seconds: int
    recorded_since: str | None
    gaps: list[Gap]
    gpu_hours: Hours
    drains: list[PastDrain]
    causes: list[Cause]
    weeks: list[Week]
    jobs_moved: int
    repairs: Repairs
    repeat_nodes: list[RepeatNode]
    repeat_parts: list[RepeatPart]
    patrol_days: float
    unreached: list[Unreached] | None  # null if the sweeps' record is younger than patrol_days
    accounting: Accounting | None
