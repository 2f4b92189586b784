"""The document of one run of gate-sweep accept, as it is stored and printed."""

from __future__ import annotations

from typing import Literal, TypedDict

from gate.model.scale import ScaleJson

AcceptResult = Literal["passed", "failed", "untested"]
# Between a step's name and a message size other than its usual one, as in bandwidth@64KiB.
AT_SIZE = "@"
HOST = "host"
# The tests that are no step of the ladder.
FABRIC, LOAD, SCALE, THROTTLING = "fabric", "load", "scale", "throttling"
# What is not tested on a node that could not be had.
EVERY_STEP = "every step"


class FigureJson(TypedDict):
    """A node's figure with its best partner, in the worse direction, and what it is held against."""

    step: str
    place: str
    label: str
    unit: str
    lower_is_better: bool
    value: float
    mark: float | None
    batch: float | None  # the median of the profile's nodes in this run
    fleet: float | None  # the median of its other nodes in service
    under_load: float | None  # the worst
    verdict: Literal["good", "bad", "unjudged"]


class PartJson(TypedDict):
    """The host, a GPU or an adapter's port."""

    name: str
    address: str | None
    model: str | None
    serial: str | None
    slot: str | None
    versions: dict[str, str]
    settings: dict[str, str]


class NotTestedJson(TypedDict):
    what: str
    why: str


class AcceptedJson(TypedDict):
    node: str
    result: AcceptResult
    why: str | None
    profile: str | None
    state: str | None  # Slurm's, as it was found
    failures: list[str]
    doubts: list[str]  # what keeps it from passing, and is no evidence against it
    warnings: list[str]
    not_tested: list[NotTestedJson]
    passed: list[str]  # the tests that it has passed
    partners: list[str]
    load_rounds: int
    figures: list[FigureJson]
    parts: list[PartJson]


class FigureChangeJson(TypedDict):
    node: str
    step: str
    place: str
    label: str
    unit: str
    before: float
    after: float
    gain: float  # as a share of before; positive is better


class ChangeJson(TypedDict):
    """A result, a version, a setting or a serial number that is not as it was."""

    node: str
    part: str
    what: str
    before: str | None
    after: str | None


class AgainstJson(TypedDict):
    sweep: int
    started: str
    figures: list[FigureChangeJson]
    changes: list[ChangeJson]
    scale: list[ScaleJson]  # as it was then
    new_nodes: list[str]  # of which that run has no figure


class AcceptJson(TypedDict):
    sweep: int
    kind: Literal["accept"]
    version: str  # of slurm-gate
    started: str
    seconds: float
    finished: bool
    reservation: str | None
    load_seconds: float
    nodes: list[AcceptedJson]
    scale: list[ScaleJson]  # one for each profile
    notes: list[str]
    problems: list[str]
    against: AgainstJson | None
