"""What truly happened in a soak, and what Slurm showed meanwhile. Times are the clock's."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field

# Slurm drains a node for this when a crash has made it start a job twice. That is the admin's to lift.
STARTED_TWICE = "Duplicate jobid"


@dataclass
class Span:
    began: float
    ended: float = math.inf

    def overlaps(self, began, ended):
        return self.began <= ended and began <= self.ended


@dataclass
class Fault:
    """Some of it may be there from `began` to `ended`, and all of it is from `whole` to `mending`."""

    node: str
    check: str
    began: float
    whole: float
    mending: float = math.inf
    ended: float = math.inf

    def stood(self, began, ended):
        return self.whole < began and ended < self.mending


@dataclass
class Drain:
    """One reason on one node, without what Slurm appends, from its first sighting to its last."""

    node: str
    reason: str
    first: float
    last: float
    fresh: bool  # the node was not drained before

    @property
    def check(self):
        """None unless the reason is the gate's. The audit does not rely on the gate's own decoder."""
        return self.reason.split()[0][len("gate:") :] if self.reason.startswith("gate:") else None


@dataclass
class Record:
    faults: list[Fault] = field(default_factory=list)
    drains: list[Drain] = field(default_factory=list)
    switch_reboots: list[Span] = field(default_factory=list)
    outages: list[Span] = field(default_factory=list)  # of the controller
    crashes: list[Span] = field(default_factory=list)  # those outages in which it lost state
    overwritten: list[tuple[str, Span, str]] = field(
        default_factory=list
    )  # node, the admin's write, what came
    resumed_broken: list[Fault] = field(default_factory=list)
    left_undrained: list[tuple[Fault, Span]] = field(default_factory=list)  # by that health check
    left_at_the_end: list[str] = field(default_factory=list)
    done: Counter = field(default_factory=Counter)


def without_suffixes(reason):
    return reason.partition(" : ")[0]
