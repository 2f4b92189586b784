"""Facts that are too slow to read before each job. None always means "could not be read"."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class GpuHealth(NamedTuple):
    lost: bool | None = False
    recovery: int | None = None  # the driver's recovery action; 0 is none
    remap_pending: int | None = None
    remap_failed: int | None = None
    uncorrectable: int | None = None
    nvlinks: int | None = None
    fabric: str | None = None  # "ok" or what is wrong; None without an NVLink fabric
    throttle: int | None = None
    generation: int | None = None
    max_generation: int | None = None
    busy: bool | None = None
    pids: Sequence[int] = ()
    serial: str | None = None
    error: int | None = None  # NVML's code, where it could not open the GPU
    fabric_mask: int | None = None  # the fabric's own account of the GPU's health, in NVML's bit fields
    fabric_summary: int | None = None  # 1 healthy, 2 unhealthy, 3 limited; only from newer drivers
    unread: Sequence[str] = ()  # the fields whose query failed, as against those that the model lacks

    def as_json(self) -> dict[str, object]:
        """Leaves out the last four fields where they are empty, since the first release refuses them."""
        return {key: value for key, value in self._asdict().items() if value or key not in self._fields[-4:]}


# What gpu.recovery observes on a GPU that waits for peer traffic to end, while no process is on any GPU.
P2P_WAIT_IDLE = "drain-P2P"
# NVML's bits for a clock that the hardware has halved.
SLOWDOWNS = {0x40: "thermal", 0x80: "power-brake", 0x08: "hardware"}


class NotStarted(str):
    """Why NVML did not start, with its code."""

    error: int | None = None


class Processes(NamedTuple):
    services: Sequence[str]  # the names of the processes of root and of system accounts
    memlock: int | None  # slurmd's limit in bytes, or UNLIMITED
    strays: Sequence[int]  # users' processes whose owner has no job here

    def runs(self, service: str) -> bool:
        # The kernel keeps 15 characters of a process's name.
        return any(name[:15] == service[:15] for name in self.services)


UNLIMITED = -1


class Drivers(NamedTuple):
    version: str | None
    gpudirect: bool | None


class Result(NamedTuple):
    """How a program ended."""

    status: int | None  # None: it did not start, or did not end in time
    output: str
    errors: str
    timed_out: bool = False
