"""Runs a program under a deadline that holds even when the program cannot be killed."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
OUTPUT_LIMIT = 64 << 20


class Result(NamedTuple):
    status: int | None  # None: it did not start, or did not end in time
    output: str
    errors: str
    timed_out: bool = False


def run(argv: Sequence[str], seconds: float, env: Mapping[str, str] | None = None, stdin: str = "") -> Result:
    # Files in memory, unlike pipes, neither fill up nor stay open for as long as a grandchild lives.
    with (
        open(os.memfd_create("in"), "w+") as source,
        open(os.memfd_create("out"), "w+", errors="replace", newline="") as output,
        open(os.memfd_create("err"), "w+", errors="replace") as errors,
    ):
        source.write(stdin)
        source.seek(0)
        try:
            process = subprocess.Popen(argv, stdin=source, stdout=output, stderr=errors, env=env, cwd="/", start_new_session=True)
        except OSError as error:
            return Result(None, "", f"{argv[0]}: {error.strerror}")
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return Result(None, "", f"{os.path.basename(argv[0])}: no answer within {seconds:.0f} s", True)
        output.seek(0)
        errors.seek(0)
        return Result(status, output.read(OUTPUT_LIMIT), errors.read(OUTPUT_LIMIT))


def site_environment(node: str) -> dict[str, str]:
    """For the site's own programs, which run as root: nothing that a job's owner chose."""
    passed = ("SLURM_CONF", "SLURM_JOB_ID", "SLURM_JOB_UID", "SLURM_SCRIPT_CONTEXT")
    return {"PATH": SYSTEM_PATH, "SLURMD_NODENAME": node, **{key: os.environ[key] for key in passed if key in os.environ}}
