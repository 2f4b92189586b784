"""The sweep's settings, the words for its results, and the documents that it prints."""

from __future__ import annotations

from enum import Enum
from typing import Literal, NamedTuple, TypedDict

from gate.model.path import PathJson

SweepKind = Literal["patrol", "drained", "nodes"]
NodeResult = Literal["resumed", "passed", "drained", "suspect", "undecided", "failed", "held", "untested"]
RailResult = Literal["proven", "blamed", "suspect", "undecided"]


class Status(str, Enum):
    """Only OK and FAILED are evidence about the hardware."""

    OK = "ok"  # There is a figure, slow or not.
    FAILED = "failed"  # The tool itself reported that the port, the wire or a GPU failed.
    TIMED_OUT = "timed-out"  # A dead rail looks like this, and so does a tool that hangs.
    MISSING = "missing"  # The tool is not installed, or was built without what the probe needs.
    CRASHED = "crashed"  # It died, could not set up, or printed no figure.
    UNPROVEN = "unproven"  # It ran, but its log does not show the named devices at work.


class SweepSettings(NamedTuple):
    """The config's [sweep] table with its defaults. Times are in seconds."""

    budget: float = 2 * 3600
    share: int | str = "25%"
    max_pairs: int = 64
    job_time: float = 15 * 60
    start_wait: float = 90
    partner_wait: float = 8 * 60
    back_off: float = 30 * 60
    hold_drains: int = 3
    hold_days: float = 7
    job_options: tuple[str, ...] = ()
    python: str | None = None
    mpi: str | None = None
    tools: dict[str, str] = {}  # noqa: RUF012
    skip: tuple[str, ...] = ()
    perftest_options: tuple[str, ...] = ()
    base_port: int = 18515
    patience: float = 15
    latency_us: float = 12
    latency_p99_us: float = 30
    remedies: dict[str, list[str | list[str]]] = {}  # noqa: RUF012
    remedy_time: float = 5 * 60
    partition: str | None = None
    own_rails: bool = True
    reset_command: tuple[str, ...] = ("nvidia-smi", "--gpu-reset")
    remedies_per_day: int = 6
    max_reboots: int = 4
    reboot_time: float = 30 * 60


class NodeJson(TypedDict, total=False):
    node: str
    result: NodeResult  # an unreachable node has none
    why: str | None


class FabricJson(TypedDict, total=False):
    profile: str
    nodes: list[str]  # a slow rail has none
    rail: str | None
    switch: str  # the one that a group shares
    why: str


class NoticeJson(TypedDict):
    """What concerns a step as a whole: a mark that no node in service reaches, or a tool that broke down."""

    kind: Literal["mark", "tool"]
    profile: str
    step: str
    nodes: list[str]
    why: str
    action: str


class SlowPath(TypedDict):
    kind: str  # pair or group
    nodes: list[str]
    rail: str | None
    path: PathJson


class SweepJson(TypedDict, total=False):
    sweep: int | None
    kind: SweepKind
    seconds: float
    nodes: list[NodeJson]
    groups: list[FabricJson]
    slow_rails: list[FabricJson]
    notices: list[NoticeJson]
    paths: list[SlowPath]
    unreachable: list[NodeJson]
    cleared: list[str]
    notes: list[str]
    problems: list[str]
    set_aside: str | None  # where a damaged database is kept


class ProfilePlanJson(TypedDict):
    profile: str
    drained: list[dict[Literal["node", "reason", "owner"], str | None]]
    first: list[str]
    patrol: list[str]
    at_once: int
    budget: float
    pairs: list[list[str | None]]


class AttemptJson(TypedDict):
    time: str
    check: str
    step: str
    result: str
    text: str


class RemedyJson(TypedDict):
    node: str
    tried: list[AttemptJson]  # in its present drain
    next: str | None


class PlanJson(TypedDict):
    kind: SweepKind
    dry_run: bool
    profiles: list[ProfilePlanJson]
    nodes: list[NodeJson]
    leftovers: list[str]
    remedies: list[RemedyJson]
