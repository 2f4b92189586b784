"""What goes into an assessment and what comes out."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple


class Measurement(NamedTuple):
    """One run from a to b. Higher is better; None is a run that failed."""

    a: str
    b: str
    rail: str | None
    value: float | None


class Accusation(NamedTuple):
    node: str
    rail: str | None
    why: str


class Group(NamedTuple):
    """Nodes that are fast with each other and slow with the others."""

    nodes: list[str]
    rail: str | None
    why: str


class SlowRail(NamedTuple):
    rail: str | None
    why: str


class Assessment(NamedTuple):
    blamed: list[Accusation]
    suspects: list[Accusation]
    groups: list[Group]
    slow_rails: list[SlowRail]
    proven: frozenset[tuple[str, str | None]]
    # Neither proven nor accused: no pass, and a bad partner or the fabric explains the slow results.
    undecided: frozenset[tuple[str, str | None]]
    marks: dict[str | None, float]


@lru_cache(maxsize=2**16)
def name_order(name: str | None) -> tuple[str, str]:
    """A sort key that puts node9 before node10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), name or ""), name or ""
