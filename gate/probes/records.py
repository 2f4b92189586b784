"""What every probe is given and what it returns."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gate.model.errors import GateError
from gate.model.sweep import Status

# In characters. A tool's own tables take a few thousand; a large job's NCCL log takes many millions.
MAX_TOOL_OUTPUT = 4 * 2**20
MAX_NCCL_LOG = 256 * 2**20


class RailEnd(NamedTuple):
    device: str
    port: int = 1
    gid_index: int | None = None  # None on InfiniBand.
    gid_ipv6: bool = False
    numa_node: int | None = None
    cpus: str | None = None  # As in sysfs: 0-55,112-167.
    gpu: str | None = None  # PCI address.
    efa: bool = False
    data_direct: bool = False  # It reaches its GPU through a Data Direct function.


class Invocation(NamedTuple):
    """One node's part in a run. NCCL on all rails has one for each rail, with the same command."""

    node: str
    command: str  # Fit to paste into a shell; empty if nothing was started.
    exit_status: int | None
    device: str | None = None
    port: int | None = None
    gid_index: int | None = None


class Result(NamedTuple):
    probe: str
    status: Status
    detail: str  # Why the status is not OK, with the node where it showed.
    figures: Mapping[str, float]  # Empty unless the status is OK.
    ends: tuple[Invocation, ...]  # The sender comes first.
    message_bytes: int
    started: float  # Seconds since the epoch.
    seconds: float
    failed_on: tuple[str, ...] = ()  # The nodes on which the tool is missing or broke down, or a GPU failed.

    def as_dict(self) -> dict[str, object]:
        fields = {name: value for name, value in self._asdict().items() if name != "failed_on"}
        ends = [end._asdict() for end in self.ends]
        return {**fields, "status": self.status.value, "figures": dict(self.figures), "ends": ends}


class Verdict(NamedTuple):
    """The part of a result that is read from the output."""

    status: Status
    detail: str = ""
    figures: Mapping[str, float] = {}
    failed_on: tuple[str, ...] = ()

    def result(self, probe: str, ends: Iterable[Invocation], message_bytes: int, clock: float) -> Result:
        """clock is time.monotonic() at the run's start."""
        status, detail, figures, failed_on = self
        seconds = time.monotonic() - clock
        started = time.time() - seconds
        return Result(probe, status, detail, figures, tuple(ends), message_bytes, started, seconds, failed_on)


def missing(lacks: Mapping[str, str | None]) -> Verdict | None:
    """The verdict on a run that cannot start, from what each node lacks. None if none lacks anything."""
    nodes = tuple(filter(lacks.get, lacks))
    detail = "; ".join(f"{node}: {lacks[node]}" for node in nodes)
    return Verdict(Status.MISSING, detail, failed_on=nodes) if nodes else None


def refuse_oversize(text: str, limit: int, what: str) -> None:
    if len(text) > limit:
        raise GateError(f"{what} has {len(text):,} characters; the limit is {limit:,}")
