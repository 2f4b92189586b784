"""What every probe is given and what it returns."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum
from typing import Any, NamedTuple

from gate.model.errors import GateError

# In characters. A tool's own tables take a few thousand; a large job's NCCL log takes many millions.
MAX_TOOL_OUTPUT = 4 * 2**20
MAX_NCCL_LOG = 256 * 2**20


class Status(str, Enum):
    """Only OK and FAILED are evidence about the hardware."""

    OK = "ok"  # There is a figure, slow or not.
    FAILED = "failed"  # The tool itself reported that the port or the wire failed.
    TIMED_OUT = "timed-out"  # A dead rail looks like this, and so does a tool that hangs.
    MISSING = "missing"  # The tool is not installed, or was built without what the probe needs.
    CRASHED = "crashed"  # It died, could not set up, or printed no figure.
    UNPROVEN = "unproven"  # It ran, but its log does not show the named devices at work.


class RailEnd(NamedTuple):
    device: str
    port: int = 1
    gid_index: int | None = None  # None on InfiniBand.
    gid_ipv6: bool = False
    numa_node: int | None = None
    cpus: str | None = None  # As in sysfs: 0-55,112-167.
    gpu: str | None = None  # PCI address.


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

    def as_dict(self) -> dict[str, Any]:
        ends = [end._asdict() for end in self.ends]
        return {**self._asdict(), "status": self.status.value, "figures": dict(self.figures), "ends": ends}


class Verdict(NamedTuple):
    """The part of a result that is read from the output."""

    status: Status
    detail: str = ""
    figures: Mapping[str, float] = {}


def refuse_oversize(text: str, limit: int, what: str) -> None:
    if len(text) > limit:
        raise GateError(f"{what} has {len(text):,} characters; the limit is {limit:,}")
