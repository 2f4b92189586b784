"""Runs Slurm's commands under a deadline, in an environment that cannot change what they mean."""

from __future__ import annotations

import os
import re
import shutil
import time
from functools import cache

from gate.model.errors import GateError
from gate.node.programs import OUTPUT_LIMIT, SYSTEM_PATH, run

USUAL_PLACES = f"{SYSTEM_PATH}:/opt/slurm/bin:/cm/shared/apps/slurm/current/bin"
# The variables that Slurm's commands take as options.
_OPTION = re.compile("(SLURM|SINFO|SCONTROL|SQUEUE|SBATCH|SRUN|SALLOC|SCANCEL|SPANK)_")
_NEEDED = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
# With fed_display, the commands would list the nodes and jobs of sibling clusters too.
_LOCAL = dict.fromkeys(("SINFO_LOCAL", "SQUEUE_LOCAL", "SCONTROL_LOCAL", "SACCT_LOCAL"), "1")


class SlurmError(GateError):
    """Slurm refused, or could not be asked. After a time-out, a change may still land."""


@cache
def _config_of_slurmd() -> dict[str, str]:
    """slurmd tells a prolog where slurm.conf is, but not its HealthCheckProgram."""
    import psutil

    try:
        for parent in psutil.Process().parents():
            if parent.name() == "slurmd" and parent.uids().real == os.getuid():
                words = parent.cmdline()
                named = "-f" in words[:-1]
                path = words[words.index("-f") + 1] if named else parent.environ().get("SLURM_CONF")
                return {"SLURM_CONF": path} if path else {}
    except psutil.Error:
        pass
    return {}


def environment() -> dict[str, str]:
    kept = {key: value for key, value in os.environ.items() if key in _NEEDED or not _OPTION.match(key)}
    if "SLURMD_NODENAME" in kept and "SLURM_CONF" not in kept:
        kept.update(_config_of_slurmd())
    return {"PATH": SYSTEM_PATH, **kept, **_LOCAL, "SLURM_TIME_FORMAT": "%s"}


class Commands:
    """exported is added to the environment of the jobs that these commands start."""

    def __init__(self, folder: str | None, timeout: float, exported: dict[str, str] | None = None) -> None:
        self.folder, self.timeout, self.exported = folder, timeout, exported or {}
        self._ends: float | None = None

    def start_budget(self, times: float = 1) -> None:
        """From now, all calls together have this many times the time-out, which each of them has too."""
        self._ends = time.monotonic() + times * self.timeout

    def path(self, name: str) -> str:
        places = self.folder or ":".join(filter(None, (os.environ.get("PATH"), USUAL_PLACES)))
        found = shutil.which(name, path=places)
        if not found:
            raise SlurmError(f"{name} is not in {places}; name its folder with the config's slurm_bin")
        return found

    def seconds_left(self) -> float:
        """For the next call."""
        seconds = self.timeout if self._ends is None else min(self._ends - time.monotonic(), self.timeout)
        if seconds <= 0:
            raise SlurmError(f"Slurm's controller did not answer within {self.timeout:g} s")
        return seconds

    def call(self, name: str, *arguments: str, stdin: str = "") -> str:
        result = run([self.path(name), *arguments], self.seconds_left(), environment(), stdin)
        if result.status != 0:
            words = (result.errors.strip() or result.output.strip()).rpartition("\n")[2]
            raise SlurmError(words if name in words else f"{name}: {words or f'exit status {result.status}'}")
        if len(result.output.encode()) >= OUTPUT_LIMIT:  # it was cut there
            raise SlurmError(f"{name}: its output is over the limit of {OUTPUT_LIMIT >> 20} MiB")
        return result.output
