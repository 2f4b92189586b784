"""What goes into an assessment and what comes out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, Optional

# By rail and node, the switch that the cable leads to.
Leaves = Mapping[Optional[str], Mapping[str, str]]


class Measurement(NamedTuple):
    """One run from node `a` to node `b` on one rail (None where rails are not told apart).

    `value` is in any unit, the same throughout, and higher is better. None is a run that started and
    failed, which counts as slow. A run that says nothing about the path (its tool is missing, its job
    never started) must not be recorded. A pair may be recorded in both directions, and repeatedly.
    """

    a: str
    b: str
    rail: str | None
    value: float | None


class Accusation(NamedTuple):
    """`why` gives the counts behind the verdict, for a person to read."""

    node: str
    rail: str | None
    why: str


class Group(NamedTuple):
    """Nodes that are fast with each other and slow with the others."""

    nodes: list[str]
    rail: str | None
    why: str


class SlowRail(NamedTuple):
    """A rail with more slow pairs than its nodes or groups account for."""

    rail: str | None
    why: str


class Assessment(NamedTuple):
    """Each measured (node, rail) is in exactly one of `blamed`, `suspects`, `proven` and `undecided`.

    Only `blamed` justifies a drain. `groups` and `slow_rails` are faults of the fabric, to be reported.
    """

    blamed: list[Accusation]
    suspects: list[Accusation]
    groups: list[Group]
    slow_rails: list[SlowRail]
    # Passed with at least one partner, and is not in doubt. A member of a group can be proven.
    proven: frozenset[tuple[str, str | None]]
    # Neither proven nor accused: no pass, and a bad partner or the fabric explains the slow results.
    undecided: frozenset[tuple[str, str | None]]
    # A figure under its rail's mark is slow.
    marks: dict[str | None, float]
