"""The config's [sweep] table."""

from __future__ import annotations

from typing import NamedTuple

from gate.config import values
from gate.config.values import absolute_path, number, one_of, seconds, table

OPTIONAL_STEPS = ("latency", "all-rails", "gpu-memory", "gpu-copy", "nccl")
_TOOLS = ("ib_write_bw", "ib_write_lat", "nvbandwidth", "all_reduce_perf", "numactl", "taskset")


class SweepSettings(NamedTuple):
    """The table with its defaults. Times are in seconds."""

    budget: float = 2 * 3600
    share: int | str = "25%"
    max_pairs: int = 64
    job_time: float = 15 * 60
    start_wait: float = 90
    partner_wait: float = 8 * 60
    back_off: float = 30 * 60
    hold_drains: int = 3
    hold_days: float = 7
    job_options: tuple[str, ...] = ()
    python: str | None = None
    mpi: str | None = None
    tools: dict[str, str] = {}  # noqa: RUF012
    skip: tuple[str, ...] = ()
    perftest_options: tuple[str, ...] = ()
    base_port: int = 18515
    patience: float = 15
    latency_us: float = 12
    latency_p99_us: float = 30
    remedies: dict[str, list[str]] = {}  # noqa: RUF012
    remedy_time: float = 5 * 60
    partition: str | None = None


_OPTION = values.matching(r"-[^\0]+", 'one option in one word, such as "--qos=high"')
SWEEP = table(
    {
        "budget": seconds(),
        "share": values.count_or_share,
        "max_pairs": number(1, 256, whole=True),
        "job_time": seconds(60, 86400),
        "start_wait": seconds(2, 3600),
        "partner_wait": seconds(0, 86400),
        "back_off": seconds(),
        "hold_drains": number(2, whole=True),
        "hold_days": number(),
        "partition": values.matching(r"[^\s,\0]+(,[^\s,\0]+)*", 'a partition, or several as in "a,b"'),
        "job_options": [_OPTION],
        "python": absolute_path,
        "mpi": values.name,
        "tools": table(dict.fromkeys(_TOOLS, absolute_path)),
        "skip": [one_of(*OPTIONAL_STEPS)],
        "perftest_options": [_OPTION],
        "base_port": number(1024, 57000, whole=True),
        "patience": seconds(1, 600),
        "latency_us": number(),
        "latency_p99_us": number(),
        "remedies": values.by_check(values.command, '{ "pcie.acs" = ["/usr/bin/gate", "acs", "clear"] }'),
        "remedy_time": seconds(1, 3600),
    }
)
