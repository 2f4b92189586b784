"""Lets one of a node's tasks say what several have found. It leaves no file and no process behind."""

from __future__ import annotations

import errno
import socket
import time
from contextlib import suppress
from hashlib import sha256

_WAIT_SECONDS = 3
_MOST_TASKS = 1024  # on one node


class OncePerNode:
    """The first task to bind a line's name says it, and stays while other tasks are still checking.

    The names are abstract sockets, which end with their process. A task that starts after all the
    others have ended repeats the line.
    """

    def __init__(self, step: str, task: int, tasks: int = 0) -> None:
        """Shows that this task, by its number among the node's tasks, is checking."""
        self.step, self.tasks = step, min(tasks, _MOST_TASKS)
        self.names: list[socket.socket] = []
        self.checking: socket.socket | None = None
        with suppress(OSError):
            self.checking = socket.socket(socket.AF_UNIX)
            self.checking.bind(self._address(f"task {task}"))
            self.checking.listen()

    def _address(self, text: str) -> str:
        return "\0slurm-gate-" + sha256(f"{self.step} {text}".encode(errors="replace")).hexdigest()

    def should_print(self, line: str) -> bool:
        """False only if another task certainly says it."""
        try:
            self.names.append(socket.socket(socket.AF_UNIX))
            self.names[-1].bind(self._address(line))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                self.names.pop().close()
                return False
        return True

    def wait_for_others(self) -> None:
        """Keeps the lines' names until no task is checking. The step lasts that long in any case."""
        if self.checking:
            self.checking.close()
        deadline = time.monotonic() + _WAIT_SECONDS
        while self.names and any(self._wait_for(task, deadline) for task in range(self.tasks)):
            pass  # another may have begun meanwhile
        for name in self.names:
            name.close()

    def _wait_for(self, task: int, deadline: float) -> bool:
        """Whether the task was checking, and has finished in time."""
        if (left := deadline - time.monotonic()) <= 0:
            return False
        try:
            with socket.socket(socket.AF_UNIX) as other:
                other.settimeout(left)
                other.connect(self._address(f"task {task}"))
                other.recv(1)  # nobody accepts, so this ends when the task closes its socket
        except OSError as error:
            return isinstance(error, ConnectionResetError)
        return True
