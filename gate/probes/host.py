"""Running a tool on a node, under a deadline, without knowing how the node is reached."""

from __future__ import annotations

import re
import shlex
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from gate.model.sweep import Status
from gate.probes.records import Verdict

KILL_AFTER = 2
# How long after a tool's deadline a host gives up on it: only a tool stuck in the kernel lasts that long.
HOST_SLACK = 15
POLL_SECONDS = 0.05

# Exit statuses, as timeout(1) and the shell give them.
EXPIRED, _NOT_EXECUTABLE, NOT_FOUND, _KILLED, _TERMINATED = 124, 126, 127, 137, 143
_LAUNCHER = re.compile(
    r"srun: (error: \S+: tasks? \d|Terminating|Job step aborted|launch/slurm)|.*\*\*\* STEP "
)


class Outcome(NamedTuple):
    exit_status: int  # Death by signal N is 128 + N or -N.
    output: str  # Standard output and standard error together.


class Process(Protocol):
    def done(self) -> bool:
        """Whether it has ended. Called often, so it must be cheap."""

    def stop(self) -> None:
        """End it on the node, with its children. Harmless if it has ended."""

    def wait(self) -> Outcome:
        """Block until it ends, or until the host gives up on it; the exit status is then EXPIRED."""


class Host(Protocol):
    """A node. Probes call it from several threads at once."""

    @property
    def name(self) -> str: ...

    @property
    def address(self) -> str:
        """Where a peer reaches it over TCP. Best not on a rail, so that a dead rail fails as one."""

    def start(self, argv: Sequence[str], env: Mapping[str, str], seconds: float) -> Process:
        """Start argv with env added, free to use all CPUs and GPUs, and give up on it after seconds."""


class Task(NamedTuple):
    host: Host
    argv: list[str]  # Holds its own environment and deadline.


# Runs the tasks as the ranks, in order, of one MPI job, and gives up after the seconds.
# Returns the output of all, and the highest exit status.
Launcher = Callable[[Sequence[Task], float], Outcome]


class Finished(NamedTuple):
    node: str
    command: str
    exit_status: int
    output: str
    timed_out: bool
    stopped: bool = False

    @property
    def died(self) -> bool:
        """Ended by a signal that was not ours, or never ran."""
        return self.exit_status > EXPIRED and not (self.timed_out or self.stopped)

    @property
    def last_line(self) -> str:
        """The tool's own, and not what srun adds when a task ends."""
        lines = reversed(self.output.splitlines())
        return next((line.strip() for line in lines if line.strip() and not _LAUNCHER.match(line)), "")[:200]

    def saying(self, pattern: re.Pattern[str]) -> str | None:
        found = pattern.search(self.output)
        return f"{self.node}: {found.group().strip()}" if found else None

    def crash(self, words: str) -> Verdict:
        return Verdict(Status.CRASHED, f"{self.node}: {words}", failed_on=(self.node,))

    def gpu_failure(self, words: str) -> Verdict:
        return Verdict(Status.FAILED, f"{self.node}: {words}", failed_on=(self.node,))

    def breakdown(self, cause: re.Pattern[str]) -> Verdict:
        """The verdict on a run that gave neither a figure nor a sign of a failed wire."""
        if self.timed_out:
            return Verdict(Status.TIMED_OUT, f"{self.node}: stopped at its deadline", failed_on=(self.node,))
        status = Status.MISSING if self.exit_status in (_NOT_EXECUTABLE, NOT_FOUND) else Status.CRASHED
        words = self.saying(cause) or f"{self.node}: {self.last_line or 'no output'}"
        return Verdict(status, f"{words} (exit status {self.exit_status})", failed_on=(self.node,))


def with_deadline(argv: Sequence[str], seconds: float) -> list[str]:
    """timeout(1) runs on the node and signals the whole process group, even if the sweep has been killed."""
    return ["timeout", "-k", str(KILL_AFTER), f"{seconds:g}", *argv]


def finished(node: str, command: str, outcome: Outcome, overdue: bool) -> Finished:
    status = outcome.exit_status if outcome.exit_status >= 0 else 128 - outcome.exit_status
    # A tool that ignores SIGTERM ends as one does that ran out of memory; only the clock tells them apart.
    # The first rank to reach its deadline has the launcher terminate the others.
    timed_out = status == EXPIRED or (status in (_KILLED, _TERMINATED) and overdue)
    return Finished(node, command, status, outcome.output, timed_out)


class Run:
    """One tool, started on one node."""

    def __init__(
        self, host: Host, argv: Sequence[str], seconds: float, env: Mapping[str, str] | None = None
    ) -> None:
        argv, env = with_deadline(argv, seconds), env or {}
        self._node = host.name
        self._command = shlex.join([*(f"{name}={value}" for name, value in env.items()), *argv])
        self._due = time.monotonic() + seconds
        self._process = host.start(argv, env, seconds + KILL_AFTER + HOST_SLACK)

    def ends_within(self, seconds: float) -> bool:
        limit = time.monotonic() + seconds
        while not self._process.done():
            if time.monotonic() >= limit:
                return False
            time.sleep(POLL_SECONDS)
        return True

    def wait(self) -> Finished:
        outcome = self._process.wait()
        return finished(self._node, self._command, outcome, time.monotonic() >= self._due)

    def stop(self) -> Finished:
        if self._process.done():
            return self.wait()
        self._process.stop()
        end = self.wait()
        ours = end.exit_status in (EXPIRED, _KILLED, _TERMINATED)
        return end._replace(stopped=ours, timed_out=False)
