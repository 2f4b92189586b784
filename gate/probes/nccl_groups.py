"""all_reduce_perf on a group of any size, for a figure that is compared with other groups'."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gate.model.sweep import Status
from gate.probes import nccl_tests
from gate.probes.host import Launcher, Outcome, Task
from gate.probes.nccl_tests import Member, Settings

# Thousands of ranks need the larger message, or latency sets the pace. A GPU with less memory stops at the smaller.
SETTINGS = Settings(message_bytes=8 * 2**30, iterations=5, warmups=2, seconds=180, smallest_bytes=2**30)


class GroupResult(NamedTuple):
    status: Status
    busbw: float  # in GB/s; 0 without a figure
    detail: str  # why there is none, or what the log leaves in doubt about it


def all_reduce(members: Sequence[Member], launch: Launcher, settings: Settings) -> GroupResult:
    """A figure counts even if the log does not show each adapter: NCCL connects only what its algorithm needs."""
    outputs = []

    def keeping_output(tasks: Sequence[Task], seconds: float) -> Outcome:
        outcome = launch(tasks, seconds)
        outputs.append(outcome.output)
        return outcome

    result = nccl_tests.all_reduce(members, keeping_output, settings)
    detail = result.detail.removeprefix(",".join(member.toolkit.host.name for member in members) + ": ")
    if result.status is Status.TIMED_OUT:
        return GroupResult(result.status, 0, f"it hung, and was stopped after {settings.seconds:g} s")
    if result.status is Status.UNPROVEN and not detail.startswith(nccl_tests.NO_JOB):
        row = nccl_tests.parse(outputs[0]).largest
        return GroupResult(result.status, row.bus_bandwidth if row else 0, detail)
    return GroupResult(result.status, result.figures.get("bus_gbytes", 0), detail)
