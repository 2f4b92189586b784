"""What the search asks for, and what it finds."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from gate.blame.records import Leaves
from gate.model.scale import Follows

Nodes = tuple[str, ...]


class AllReduce(NamedTuple):
    """One run of one group."""

    nodes: Nodes
    rail: str | None = None  # None is all of them
    variables: tuple[str, ...] = ()  # each NAME=VALUE


class Measured(NamedTuple):
    run: AllReduce
    busbw: float  # in GB/s; 0 if it hung or failed
    failure: str = ""  # why it is 0


# Runs one round, side by side. No two of its runs use the same rail of a node.
Measure = Callable[[Sequence[AllReduce]], Sequence[Measured]]


class Layout(NamedTuple):
    """What is known of the nodes before the search."""

    nodes: Sequence[str]
    rails: Sequence[str]
    leaves: Leaves  # under None if the source does not tell rails apart
    marks: Mapping[str | None, float]  # the least good GB/s of each rail alone; under None, of all


class Size(NamedTuple):
    """One step of the doubling."""

    nodes: int
    groups: list[Measured]
    slow: list[Measured]


class Loss(NamedTuple):
    follows: Follows
    size: int  # the step of the doubling that showed it
    nodes: Nodes
    shown_by: Measured  # the smallest run that did
    expected: float  # what that run should have reached; 0 if nothing says
    rails: tuple[str, ...] = ()  # those that are slow alone, if the others are not
    switches: tuple[str, ...] = ()
    together: bool = False  # the rails are good alone, and poor together
    probes: tuple[Measured, ...] = ()  # that run again, under other settings of NCCL
