"""The nodes on which jobs fail far more often than like jobs do on other nodes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import log
from typing import NamedTuple

LEAST_FAILURES = 4
_TIMES_THE_PEERS = 2
# How often chance alone may put any node of the fleet on the list.
_CHANCE = 0.05
_RETRY_SECONDS = 3600


class EndedJob(NamedTuple):
    id: str
    array: str  # the id of its array, or its own
    end: float
    user: str
    partition: str
    nodes: tuple[str, ...]
    failed: bool
    submit: float = 0


class FailingNode(NamedTuple):
    node: str
    jobs: int
    failed: int
    expected: float  # failures, at the rate of like jobs on other nodes
    users: int  # whose jobs failed there


class _Kind(NamedTuple):
    """Jobs are alike if they agree in these."""

    user: str
    partition: str
    size: int  # the number of nodes, to a power of two


class _Run(NamedTuple):
    kind: _Kind
    nodes: Sequence[str]
    failed: bool


class _Tally:
    def __init__(self, runs: Iterable[_Run]) -> None:
        self.jobs: Counter[_Kind] = Counter()
        self.failed: Counter[_Kind] = Counter()
        for run in runs:
            self.jobs[run.kind] += 1
            self.failed[run.kind] += run.failed

    def subtract(self, other: _Tally) -> None:
        self.jobs.subtract(other.jobs)
        self.failed.subtract(other.failed)


def _without_retries(jobs: Iterable[EndedJob]) -> Iterator[EndedJob]:
    """Whoever debugs a script submits it again after each failure, and Slurm gives it the same free nodes."""
    last_failure: dict[tuple[str, tuple[str, ...]], float] = {}
    for job in sorted(jobs, key=lambda job: job.end):
        before = last_failure.pop((job.user, job.nodes), None)
        if job.failed:
            last_failure[job.user, job.nodes] = job.end
        if not (job.failed and before and 0 < job.submit - before <= _RETRY_SECONDS):
            yield job


def _runs(jobs: Iterable[EndedJob]) -> list[_Run]:
    """An array's tasks share their bugs, so those on the same nodes are one run, which went as most of them did."""
    tasks: dict[tuple[str, str, str, tuple[str, ...]], list[bool]] = defaultdict(list)
    for job in jobs:
        tasks[job.array, job.user, job.partition, job.nodes].append(job.failed)
    return [
        _Run(_Kind(user, partition, len(nodes).bit_length()), nodes, 2 * sum(failed) > len(failed))
        for (_, user, partition, nodes), failed in tasks.items()
    ]


def _surprise(jobs: float, failed: float, expected: float) -> float:
    """Minus the logarithm of Hoeffding's bound on the chance of so many failures."""
    if failed <= expected + 1e-9:
        return 0
    rest = (jobs - failed) * log((jobs - failed) / (jobs - expected)) if failed < jobs else 0
    return failed * log(failed / expected) + rest


def _judge(node: str, here: _Tally, everywhere: _Tally) -> tuple[float, FailingNode]:
    """The evidence against the node that remains without any one of its users."""
    users: dict[str, list[float]] = defaultdict(lambda: [0, 0, 0])
    of_peers = 0.0
    for kind, jobs in here.jobs.items():
        failed, elsewhere = here.failed[kind], everywhere.jobs[kind] - jobs
        # Jobs of a kind that ran only here are expected to go just as they did.
        of_peers += jobs * (everywhere.failed[kind] - failed) / elsewhere if elsewhere else failed
        if elsewhere:
            own = (jobs, failed, jobs * everywhere.failed[kind] / everywhere.jobs[kind])
            users[kind.user] = [before + more for before, more in zip(users[kind.user], own)]
    totals = [sum(column) for column in zip(*users.values())]
    evidence = min((_surprise(*(a - b for a, b in zip(totals, own))) for own in users.values()), default=0)
    failed, failing_users = sum(here.failed.values()), {kind.user for kind in +here.failed}
    found = FailingNode(node, sum(here.jobs.values()), failed, of_peers, len(failing_users))
    return evidence * (failed >= max(LEAST_FAILURES, _TIMES_THE_PEERS * of_peers)), found


def failing_nodes(jobs: Iterable[EndedJob]) -> list[FailingNode]:
    """The clearest first. A listed node's jobs accuse no other, unless the two ran just the same jobs."""
    runs = _runs(_without_retries(jobs))
    on: dict[str, set[int]] = defaultdict(set)
    for number, run in enumerate(runs):
        for node in run.nodes:
            on[node].add(number)
    everywhere, bar = _Tally(runs), log(max(len(on), 1) / _CHANCE)
    listed: list[FailingNode] = []
    candidates = list(on)
    while True:
        judged = (_judge(node, _Tally(runs[at] for at in on[node]), everywhere) for node in candidates)
        accused = sorted((each for each in judged if each[0] >= bar), key=lambda each: -each[0])
        if not accused:
            return listed
        explained = set(on[accused[0][1].node])
        listed += [found for _, found in accused if on[found.node] == explained]
        everywhere.subtract(_Tally(runs[at] for at in explained))
        candidates = [found.node for _, found in accused]
        for node in candidates:
            on[node] -= explained
