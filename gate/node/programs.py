"""Runs a program under a deadline that holds even when the program cannot be killed."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence

from gate.model.health import Result

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
OUTPUT_LIMIT = 64 << 20


class Started:
    """A running program. Files in memory, unlike pipes, neither fill up nor stay open while a grandchild lives."""

    def __init__(
        self, argv: Sequence[str], seconds: float, env: Mapping[str, str] | None = None, stdin: str = ""
    ) -> None:
        self._name, self._seconds, self._ends = os.path.basename(argv[0]), seconds, time.monotonic() + seconds
        self._streams = source, output, errors = [os.memfd_create(name) for name in ("in", "out", "err")]
        os.pwrite(source, stdin.encode(), 0)
        self._process: subprocess.Popen[bytes] | str
        try:
            self._process = subprocess.Popen(
                argv, stdin=source, stdout=output, stderr=errors, env=env, cwd="/", start_new_session=True
            )
        except OSError as error:
            self._process = f"{argv[0]}: {error.strerror}"

    @property
    def pid(self) -> int:
        """Also that of its process group. 0 if it did not start."""
        return 0 if isinstance(self._process, str) else self._process.pid

    def _text(self, stream: int) -> str:
        return os.pread(stream, min(os.fstat(stream).st_size, OUTPUT_LIMIT), 0).decode(errors="replace")

    def wait(self) -> Result:
        try:
            if isinstance(self._process, str):
                return Result(None, "", self._process)
            try:
                status = self._process.wait(max(self._ends - time.monotonic(), 0))
            except subprocess.TimeoutExpired:
                os.killpg(self._process.pid, signal.SIGKILL)
                return Result(None, "", f"{self._name}: no answer within {self._seconds:.0f} s", True)
            return Result(status, self._text(self._streams[1]), self._text(self._streams[2]))
        finally:
            for stream in self._streams:
                os.close(stream)


def run(argv: Sequence[str], seconds: float, env: Mapping[str, str] | None = None, stdin: str = "") -> Result:
    return Started(argv, seconds, env, stdin).wait()


def site_environment(node: str) -> dict[str, str]:
    """For the site's own programs, which run as root: nothing that a job's owner chose."""
    passed = ("SLURM_CONF", "SLURM_JOB_ID", "SLURM_JOB_UID", "SLURM_SCRIPT_CONTEXT")
    return {
        "PATH": SYSTEM_PATH,
        "SLURMD_NODENAME": node,
        **{key: os.environ[key] for key in passed if key in os.environ},
    }
