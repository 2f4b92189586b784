"""What the views of nodes and rails give and their layouts take. --json prints them as they are."""

from __future__ import annotations

from typing import Literal, TypedDict

from gate.fabric.finding import FabricFindingJson
from gate.model.path import PathJson
from gate.model.record import Action, FindingJson, UnknownJson, Verdict
from gate.model.sweep import RemedyJson, SlowPath
from gate.store.fleet.nodes import PciePath


class Cable(TypedDict):
    switch: str
    port: int | str
    guid: str
    seen: str


class Cabled(TypedDict, total=False):
    cable: Cable | None


class Dated(TypedDict, total=False):
    since: str | None
    age: int | None


class Latest(TypedDict, total=False):
    """A node's last sweep or check, or what last showed that a fault has gone."""

    time: str
    age: int
    result: str
    why: str | None
    verdict: Verdict
    by: str


class Fault(Cabled, Dated, total=False):
    """A line of the overview. The last five keys are those of a node in service."""

    node: str
    check: str | None
    device: str | None
    name: str | None
    hop: str | None
    rail: str | None
    observed: str | None
    expected: str | None
    cause: str
    steps: list[str]  # of the repair, where the site's check has its own
    outage: str  # the switch through which the link was lost
    job: str | None
    more: int
    event: int | None
    times: int
    gone: Latest | None
    action: Action
    why: str | None
    by: str


class FarEnd(TypedDict):
    through: str
    state: str | None
    counters: dict[str, int]


class NodeFinding(FindingJson, Cabled, Dated, total=False):
    node: str  # in the view of a job
    by: str | None
    job: str | None
    present: bool
    far_end: FarEnd | None


class Drain(TypedDict):
    id: str
    check: str
    reason: str
    since: str
    ended: str | None
    seconds: int


class Window(TypedDict):
    job: str | None
    time: str
    seconds: float | None
    missing: str | None
    traffic: int
    errors: int
    retries: int
    verdict: Verdict
    checks: list[str]


class RailCell(Cabled, total=False):
    """A rail of one node, or with a count of nodes, the median of all."""

    node: str
    nodes: int
    rail: str
    value: float | None
    expected: float | None
    verdict: str
    time: str
    in_last_sweep: bool
    trend: list[float | None]
    change: float | None
    falling: bool
    low: bool


class FabricFault(FabricFindingJson):
    text: str


class FabricReading(TypedDict):
    read: Latest
    findings: list[FabricFault]
    unknown: list[UnknownJson]


class LeafCell(TypedDict):
    name: str | None  # None if it is absent
    uplinks: int | None  # None where the source shows none
    missing: int
    findings: list[FabricFault]


class LeafRow(TypedDict):
    nodes: str
    leaves: dict[str, LeafCell]  # by rail


class SweepResult(Latest):
    sweep: int
    paths: list[SlowPath]
    rails: list[RailCell]


class Entry(Fault, total=False):
    """A node. The keys from checked on are those of the view of nodes."""

    state: str | None
    owner: Literal["gate", "other"] | None
    reason: str | None
    user: str | None
    partitions: list[str]
    record: str | None
    held: str | None
    obstacle: str | None
    replaced: str | None
    last_sweep: Latest | None
    repeats: int | None
    gpu_hours: float | None
    next: str | None
    remedy: RemedyJson  # only where a step is behind or before it
    checked: Latest | None
    findings: list[NodeFinding]
    unknown: list[UnknownJson]
    paths: list[PciePath]
    drains: list[Drain]
    windows: list[Window]
    sweeps: list[SweepResult]
    repair: list[str]
    fabric: list[FabricFault]


class Event(Dated, total=False):
    id: int
    cause: str
    check: str | None
    rail: str | None
    seconds: int
    nodes: str
    count: int
    switches: list[str]
    ended: Latest | None  # only of an outage, which the far ends show for certain


class Cap(TypedDict):
    profile: str
    size: int
    check: str | None
    checks: list[str]
    held: int
    limit: int


class Pause(TypedDict):
    nodes: str
    until: str
    left: int


class Fence(TypedDict):
    kind: str
    name: str
    nodes: str
    leftover: bool | None


class SlowFabric(TypedDict):
    nodes: str | None
    profile: str
    rail: str | None
    why: str
    path: PathJson | None


class StepNotice(TypedDict):
    kind: str  # mark or tool
    profile: str
    step: str
    nodes: str
    why: str
    action: str


class VersionInUse(TypedDict):
    version: str
    nodes: str
    count: int


class MixedVersions(TypedDict):
    profile: str
    part: str
    versions: list[VersionInUse]


class View(TypedDict):
    view: str
    time: str
    unseen: list[str]


class Undelivered(TypedDict, total=False):
    on_event: str  # only while that program fails


class Overview(View, Undelivered):
    size: int
    filtered: bool
    recent_days: float
    caps: list[Cap]
    pauses: list[Pause]
    fences: list[Fence]
    fabric: list[SlowFabric]
    steps: list[StepNotice]
    mixed: list[MixedVersions]
    fabric_reading: FabricReading | None
    events: list[Event]
    nodes: list[Entry]
    spared: list[Fault]
    observed: list[Fault]
    suspects: list[Fault]


class SweepName(TypedDict):
    id: int
    kind: str
    started: str
    age: int


class RailsView(View):
    sweep: SweepName | None
    nights: list[str]
    fabric: list[SlowFabric]
    cells: list[RailCell]
    rails: list[RailCell]
