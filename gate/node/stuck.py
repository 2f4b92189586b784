"""Finds the processes that outlive SIGKILL, as in a hung mount. Each goes by "PID:START", since pids are reused."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable

# A process that can die has done so by then.
_DYING_SECONDS = 0.3


def _identify(pid: str) -> tuple[str, int] | None:
    """The process and its group. None once it has ended."""
    try:
        with open(f"/proc/{int(pid)}/stat", errors="replace") as file:
            fields = file.read().rpartition(")")[2].split()
        # A thread can be stuck while the first one of its process is a zombie.
        ended = fields[0] in "ZX" and fields[17] == "1"
        return None if ended else (f"{pid}:{fields[19]}", int(fields[2]))
    except (OSError, ValueError, IndexError):
        return None


def still_there(processes: Iterable[str]) -> list[str]:
    return [each for each in processes if (now := _identify(each.partition(":")[0])) and now[0] == each]


def survivors(group: int) -> list[str]:
    """Those of a process group that has just been killed."""
    everyone = filter(None, map(_identify, filter(str.isdecimal, os.listdir("/proc"))))
    left, ends = [each for each, its in everyone if its == group], time.monotonic() + _DYING_SECONDS
    while (left := still_there(left)) and time.monotonic() < ends:
        time.sleep(0.01)
    return left
