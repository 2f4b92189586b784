"""The controller's settings and partitions, as far as they decide what a job may ask for."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from gate.scheduler.commands import Commands
from gate.scheduler.slurm import SlurmConfig

T = TypeVar("T")


class MemoryLimit(NamedTuple):
    megabytes: int
    per_cpu: bool


class Controller(NamedTuple):
    release: str = ""
    cluster: str = ""
    preemption: str = ""  # partition_prio or qos; empty if it is off
    gang: bool = False
    has_database: bool = False
    enforced: tuple[str, ...] = ()  # the words of AccountingStorageEnforce
    memory: MemoryLimit | None = None
    blocks: bool = False  # topology/block
    preempts_within_qos: bool = False


class Partition(NamedTuple):
    """An empty list of what is allowed means all."""

    name: str
    state: str = "UP"
    tier: int = 1
    preemptable: bool = False
    forces_sharing: bool = False
    bars_root: bool = False
    needs_reservation: bool = False
    min_nodes: int = 0
    max_nodes: float = math.inf
    max_time: float = math.inf  # seconds
    memory: MemoryLimit | None = None
    alloc_nodes: str = ""
    qos: str = ""
    allow_accounts: tuple[str, ...] = ()
    deny_accounts: tuple[str, ...] = ()
    allow_qos: tuple[str, ...] = ()
    deny_qos: tuple[str, ...] = ()
    suspend_time: float | None = None  # seconds; None leaves it to the cluster's setting
    resume_timeout: float | None = None  # likewise


def duration(text: str) -> float:
    """Seconds, from a limit such as 1-12:00:00. Any other text means no limit."""
    found = re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}):(\d\d?):(\d\d?)", text)
    if not found:
        return math.inf
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _count(text: str) -> int | None:
    """None for a word such as UNLIMITED."""
    return int(text) if re.fullmatch("[0-9]{1,20}", text) else None


def _memory(text: Callable[[str], str]) -> MemoryLimit | None:
    for key in ("MaxMemPerCPU", "MaxMemPerNode"):
        if megabytes := _count(text(key)):
            return MemoryLimit(megabytes, key == "MaxMemPerCPU")
    return None


def controller(commands: Commands) -> Controller:
    text = SlurmConfig(commands.call("scontrol", "-o", "show", "config")).text
    kind, mode = text("PreemptType").rpartition("/")[2], text("PreemptMode").upper()
    return Controller(
        release=text("SLURM_VERSION"),
        cluster=text("ClusterName"),
        preemption="" if kind == "none" else kind,
        gang="GANG" in mode,
        has_database=text("AccountingStorageType").endswith("slurmdbd"),
        enforced=tuple(text("AccountingStorageEnforce").split(",")),
        memory=_memory(text),
        blocks=text("TopologyPlugin").endswith("block"),
        preempts_within_qos="WITHIN" in mode,
    )


def _partition(fields: Mapping[str, str]) -> Partition:
    def text(key: str) -> str:
        return "" if fields.get(key) in ("ALL", "N/A", "(null)") else fields.get(key, "")

    def names(key: str) -> tuple[str, ...]:
        return tuple(filter(None, text(key).lower().split(",")))

    def number(key: str, otherwise: T) -> int | T:
        return otherwise if (given := _count(text(key))) is None else given

    def seconds(key: str) -> float | None:
        return None if fields.get(key, "GLOBAL") == "GLOBAL" else number(key, math.inf)

    return Partition(
        name=fields["PartitionName"],
        state=text("State"),
        tier=number("PriorityTier", 1),
        preemptable=text("PreemptMode") != "OFF",
        forces_sharing=text("OverSubscribe").startswith("FORCE") and text("OverSubscribe") != "FORCE:1",
        bars_root=text("DisableRootJobs") == "YES",
        needs_reservation=text("ReqResv") == "YES",
        min_nodes=number("MinNodes", 0),
        max_nodes=number("MaxNodes", math.inf),
        max_time=duration(text("MaxTime")),
        memory=_memory(text),
        alloc_nodes=text("AllocNodes"),
        qos=text("QoS").lower(),
        allow_accounts=names("AllowAccounts"),
        deny_accounts=names("DenyAccounts"),
        allow_qos=names("AllowQos"),
        deny_qos=names("DenyQos"),
        suspend_time=seconds("SuspendTime"),
        resume_timeout=seconds("ResumeTimeout"),
    )


def partitions(commands: Commands) -> dict[str, Partition]:
    """Hidden ones too."""
    listing = commands.call("scontrol", "-o", "show", "partition", "--all")
    lines = (line for line in listing.splitlines() if line.startswith("PartitionName="))
    found = (_partition(dict(word.partition("=")[::2] for word in line.split())) for line in lines)
    return {partition.name: partition for partition in found}
