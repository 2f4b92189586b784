"""The host around the devices: processes, limits and drivers."""

from __future__ import annotations

import os
import re

from gate.model.health import UNLIMITED, Drivers, Processes
from gate.node.source import Source, recorded

_FIRST_USER_ID = 1000
_PEER_MEMORY = (
    "sys/module/nvidia_peermem/version",
    "sys/kernel/mm/memory_peers/nv_mem/version",
    "sys/kernel/mm/memory_peers/nv_mem_nc/version",
)
_FIRST_DMABUF_KERNEL = (5, 12)


def _live_processes() -> Processes | None:
    import psutil

    table = {
        process.pid: process
        for process in psutil.process_iter(["name", "ppid", "uids"])
        if process.info["uids"]
    }
    owner = {pid: process.info["uids"].real for pid, process in table.items()}
    # Anyone can give a process any name, so only those of system accounts count.
    system = {pid: process.info["name"] for pid, process in table.items() if owner[pid] < _FIRST_USER_ID}
    if "SLURM_JOB_ID" in os.environ and "slurmd" not in system.values():
        return None  # the job has a PID namespace of its own

    def in_job(pid: int) -> bool:
        for _ in table:
            if pid not in table or system.get(pid) == "slurmstepd":
                break
            pid = table[pid].info["ppid"]
        return pid in table

    users_with_jobs = {owner[pid] for pid in table if pid not in system and in_job(pid)}
    limits = []
    for pid in (pid for pid, name in system.items() if name == "slurmd"):
        try:
            limits.append(table[pid].rlimit(psutil.RLIMIT_MEMLOCK)[1])
        except psutil.Error:
            continue
    finite = [limit for limit in limits if limit != psutil.RLIM_INFINITY]
    return Processes(
        services=sorted({name for name in system.values() if name}),
        memlock=min(finite, default=UNLIMITED) if limits else None,
        strays=[pid for pid in table if pid not in system and owner[pid] not in users_with_jobs],
    )


def read_processes(source: Source) -> Processes | None:
    if source.live:
        return _live_processes()
    stored = recorded(source, "processes")
    return Processes(**stored) if stored else None


def read_drivers(source: Source) -> Drivers:
    banner = source.text("proc/driver/nvidia/version") or ""
    named = re.search(r" (\d+\.\d+(?:\.\d+)?) ", banner)
    version = source.text("sys/module/nvidia/version") or (named[1] if named else None)
    if any(source.text(path) for path in _PEER_MEMORY):
        return Drivers(version, True)
    kernel = re.match(r"(\d+)\.(\d+)", source.text("proc/sys/kernel/osrelease") or "")
    if not banner or not kernel:
        return Drivers(version, None)
    has_dmabuf = tuple(map(int, kernel.groups())) >= _FIRST_DMABUF_KERNEL
    return Drivers(version, has_dmabuf and "Open Kernel Module" in banner)
