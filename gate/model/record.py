"""The shapes of what a node stores and prints, for the type checker.

A module that a passing hook imports must import this one only under TYPE_CHECKING, since typing is slow to load.
"""

from __future__ import annotations

from typing import Literal, TypedDict

Level = Literal["fail", "drain", "warn", "off"]
# A check leaves it empty for "as the config says".
Severity = Literal["fail", "drain", "warn", "info", ""]
Verdict = Literal["pass", "warn", "fail"]
Mode = Literal["observe", "enforce"]
# What a hook did about its faults.
Action = Literal["none", "observed", "drained", "held", "taken", "capped", "paused", "pending", "failed-hook"]


class CauseJson(TypedDict, total=False):
    cause: str
    logged: str
    steps: list[str]  # of the repair, where the site's check has its own


class FindingJson(CauseJson):
    check: str
    device: str | None
    name: str | None
    observed: str
    expected: str
    severity: Severity
    hop: str | None
    port: int | None
    rail: str | None
    suspect: bool
    action: str


class UnknownJson(TypedDict):
    check: str
    device: str | None
    why: str


class MovedJson(TypedDict):
    device: str | None
    deltas: dict[str, int]
    reset: list[str]
    blind: list[str]
    unreadable: list[str]
    reloaded: bool


class PortJson(MovedJson):
    port: int | None
    name: str | None
    rail: str | None
    sent: int | None
    received: int | None


class _Words(TypedDict, total=False):
    words: str


class LoggedJson(_Words):
    kind: str
    device: str
    code: int
    count: int


class GpuJson(TypedDict):
    """One GPU over the health checks that ran during a job. What NVML did not give is None, or empty."""

    device: str
    model: str | None
    readings: int
    busy: int  # the readings that found it at work
    idle: int  # those that found no load at all
    slowed: int  # those that found its clock halved by the hardware
    clock: float | None  # MHz: the mean while at work
    clocks: int  # the readings in that mean
    temperature: int | None  # the highest
    power_limit: int | None  # watts: the lowest
    seconds: float  # from the first reading of its counters to the last
    throttled: dict[str, float]  # seconds of those, by power and by thermal
    nvlink_errors: dict[str, int]


class WindowJson(TypedDict, total=False):
    """One that is missing lacks the keys from shared on."""

    missing: str | None
    start: float | None
    seconds: float | None
    ports: list[PortJson]
    pcie: list[MovedJson]
    log: list[LoggedJson]
    shared: bool
    multi_node: bool
    whole_node: bool
    log_wrapped: bool
    log_read: bool  # this and those below are absent in older records
    pcie_read: bool  # some function on the data path has error counters
    versions: dict[str, str]
    gpus: list[GpuJson]  # absent if no health check has read them


class Record(TypedDict):
    """One run of a hook, as the journal has it."""

    id: str
    node: str
    time: float
    hook: str
    job: str | None
    restart: int | None
    boot: str | None
    profile: str | None
    mode: Mode
    verdict: Verdict
    action: Action
    why: str | None
    reason: str | None
    first_seen: float | None
    findings: list[FindingJson]
    unknown: list[UnknownJson]
    window: WindowJson | None
    log_sequence: int | None  # absent in older records


class Snapshot(TypedDict, total=False):
    """A node's counters at one moment. The keys from drained_at on are those of a job's start."""

    version: int
    time: float
    boot: str | None
    uptime: float | None
    sequence: int | None
    counters: dict[str, dict[str, int | None]]
    instances: dict[str, str]
    drained_at: float
    multi_node: bool
    gpus: int | None
    restart: int
    shared: bool
    gpu_usage: list[GpuJson]


class _SiteCheckOptions(TypedDict, total=False):
    nodes: str
    interval: float
    on_timeout: Literal["unknown", "fail"]
    output: Literal["text", "json"]
    repair: list[str]
    proves: list[str]


class SiteCheck(_SiteCheckOptions):
    """One of the config's [[site_checks]]."""

    name: str
    command: list[str]
    hooks: list[str]
    deadline: float
    critical: list[int]
