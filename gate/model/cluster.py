"""What Slurm says about nodes and reservations."""

from __future__ import annotations

from typing import NamedTuple

# How far ahead a reservation starts that only marks something.
MARKER_WEEKS = 520


class NodeState(NamedTuple):
    name: str
    base: str  # idle, allocated, mixed, down, ...
    flags: tuple[str, ...] = ()
    reason: str | None = None
    user: str | None = None  # who set the reason
    since: float | None = None
    partitions: tuple[str, ...] = ()

    @property
    def state(self) -> str:
        return "+".join((self.base, *self.flags))

    @property
    def drained(self) -> bool:
        return "drain" in self.flags

    @property
    def out_of_service(self) -> bool:
        return not {self.base, *self.flags}.isdisjoint(("drain", "down", "fail"))

    @property
    def runs_jobs(self) -> bool:
        return self.base in ("allocated", "mixed")


class Reservation(NamedTuple):
    name: str
    nodes: str
    start: float
    flags: tuple[str, ...] = ()
