"""How users' jobs have ended, from Slurm's accounting."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from gate.blame.failing_jobs import EndedJob
from gate.config.values import parse_nodes
from gate.model.errors import GateError
from gate.scheduler.commands import Commands, SlurmError
from gate.scheduler.lookup import sacct

MOST_JOBS = 1_000_000
_DAY = 86400
_MARGIN = 60  # sacct's "now" moves on between two questions
# A job that was cancelled, preempted or out of memory says nothing about its nodes.
_FAILED = {"COMPLETED": False, "TIMEOUT": False, "FAILED": True, "NODE_FAIL": True}
# No name or comment: a job's owner could put a line of their own into those.
_FIELDS = ("jobid", "end", "state", "user", "partition", "nodelist", "submit")
_ROW = re.compile(
    r"^((\d{1,10})[\d_+]*)\|(\d{1,12})\|(\w+)\|([^|\n]*)\|([^|\n]*)\|([^|\s]+)(?:\|(\d{1,12}))?$", re.M
)


class EndedJobs(NamedTuple):
    jobs: list[EndedJob]
    since: float  # they are all there from this time on
    why: str | None = None  # why that is later than was asked


@lru_cache(maxsize=2**16)
def _names(nodeset: str) -> tuple[str, ...]:
    try:
        return tuple(map(sys.intern, parse_nodes(nodeset)))
    except GateError:
        return ()


def parse(listing: str) -> Iterator[EndedJob]:
    """Passes over the jobs that had no node."""
    for row in _ROW.finditer(listing):
        id, array, end, state, user, partition, nodeset, submit = row.groups("0")
        if state in _FAILED and (nodes := _names(nodeset)):
            user, partition = sys.intern(user), sys.intern(partition)
            yield EndedJob(id, array, float(end), user, partition, nodes, _FAILED[state], float(submit))


def _between(commands: Commands, start: float, end: float) -> Iterator[EndedJob]:
    now = time.time()
    span = (f"now-{max(int(now - when), 0)}" for when in (start - _MARGIN, end + _MARGIN))
    listing = sacct(
        commands, _FIELDS, "-D", f"--state={','.join(_FAILED)}", "-S", next(span), "-E", next(span)
    )
    return (job for job in parse(listing) if start <= job.end < end)


def ended_jobs(commands: Commands, since: float, now: float) -> EndedJobs:
    """Asks for one day at a time, the latest first, for as long as the commands' time-out allows in all."""
    commands.start_budget()
    jobs: list[EndedJob] = []
    reached, deadline = now, time.monotonic() + commands.timeout
    while reached > since:
        if len(jobs) >= MOST_JOBS:
            return EndedJobs(jobs, reached, f"at most {MOST_JOBS:,} jobs are read")
        start = max(reached - _DAY, since)
        try:
            jobs += _between(commands, start, reached)
        except SlurmError as error:
            late = f"sacct was not through within {commands.timeout:g} s (report.sacct_deadline)"
            return EndedJobs(jobs, reached, late if time.monotonic() >= deadline else str(error))
        reached = start
    return EndedJobs(jobs, since)
