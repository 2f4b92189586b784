"""The document of gate-sweep scale. Bus bandwidths are in GB/s, and 0 for a run that hung or failed."""

from __future__ import annotations

from typing import Literal, TypedDict

from gate.model.sweep import NodeJson

Follows = Literal["node", "leaf", "group", "spine", "route", "rail", "size"]
LeafSource = Literal["map", "slurm"]


class SizeJson(TypedDict):
    nodes: int
    busbw: float  # the median of its groups
    slowest: float
    groups: int
    slow_groups: int


class RunJson(TypedDict):
    nodes: list[str]
    rail: str | None  # null is all of them
    variables: list[str]
    busbw: float
    failure: str | None


class LossJson(TypedDict):
    follows: Follows
    size: int
    nodes: list[str]
    rails: list[str]
    switches: list[str]
    together: bool
    why: str
    action: str
    run: RunJson  # the smallest that showed it
    expected: float | None
    srun: str
    probes: list[RunJson]


class ScaleJson(TypedDict):
    sizes: list[SizeJson]
    first_slow: int | None
    blamed: list[str]
    losses: list[LossJson]
    tested: list[str]
    rails: list[str]
    untested: list[NodeJson]
    untested_rails: list[str]  # down or absent on most of the nodes
    leaves: LeafSource | None
    rounds: int
    notes: list[str]
    stopped: str | None  # why the search could not begin or end
