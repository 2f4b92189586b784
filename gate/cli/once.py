"""Lets one of a node's tasks say what several have found, without a file and without waiting for any."""

from __future__ import annotations

import errno
import os
import socket
import time
from hashlib import sha256

# The tasks of a step start within this time of each other. A later one repeats the line, which does no harm.
_HOLD_SECONDS = 10
# A container's init keeps the task's output open until its last process has ended.
_CONTAINED_SECONDS = 1


def _contained() -> bool:
    """Whether this process has a PID namespace of its own, in which those that started it do not show."""
    try:
        return not os.getpgid(0) or not os.getpgid(int(os.environ.get("SLURM_TASK_PID", "0")))
    except (OSError, ValueError, OverflowError):
        return True


class Speaker:
    """The first task to bind a line's name says it. An abstract socket's name ends with its last holder."""

    def __init__(self, step: str, task: int) -> None:
        self.step, self.task = step, task
        self.names: list[socket.socket] = []

    def _take(self, text: str) -> bool:
        """False only if the name is certainly taken."""
        digest = sha256(f"{self.step} {text}".encode(errors="replace")).hexdigest()
        try:
            self.names.append(socket.socket(socket.AF_UNIX))
            self.names[-1].bind(f"\0slurm-gate-{digest}")
        except OSError as error:
            return error.errno != errno.EADDRINUSE
        return True

    def may_say(self, line: str) -> bool:
        """It may also if it was this task that said it, in an earlier run."""
        own = f"{self.task} {line}"
        if self._take(line):
            self._take(own)
            return True
        if not self._take(own):
            return True
        self.names.pop().close()
        return False

    def hold(self) -> None:
        """Leaves the names to a child that only sleeps, and that Slurm ends with the step."""
        try:
            if self.names and os.fork() == 0:
                try:
                    kept = {name.fileno() for name in self.names}
                    null = os.open(os.devnull, os.O_RDWR)
                    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - kept:
                        os.dup2(null, descriptor)  # srun waits for all holders of a task's output
                    time.sleep(_CONTAINED_SECONDS if _contained() else _HOLD_SECONDS)
                finally:
                    os._exit(0)
        except OSError:
            pass
        for name in self.names:
            name.close()
