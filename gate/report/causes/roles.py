"""Which of a job's nodes took no part in its work on GPUs."""

from __future__ import annotations

from collections import Counter
from statistics import median_high
from typing import NamedTuple

from gate.report.causes.records import JobRun
from gate.report.sources import Sources

# A node that takes part in the collectives carries more than this share; with less it has another task.
MEMBER_SHARE = 0.25


class Roles(NamedTuple):
    without_gpus: set[str]
    head: str | None

    @property
    def without_nccl(self) -> set[str]:
        """Their rails may rightly differ: NCCL spreads a job over all, while MPI or a file system may use one."""
        return {*self.without_gpus, self.head} if self.head else self.without_gpus


def gpus_worked(run: JobRun, node: str) -> bool | None:
    """Whether a health check found one of the node's GPUs at work. False only if each found them all idle."""
    gpus = run.windows.get(node, {}).get("gpus") or []
    if gpus and all(gpu["idle"] == gpu["readings"] for gpu in gpus):
        return False
    return any(gpu["busy"] for gpu in gpus) or None


def _without_gpus(sources: Sources, run: JobRun) -> set[str]:
    """The nodes that have no GPU, and those whose GPUs were idle at every health check."""
    profiles = {node: sources.config.profile_for(node) for node in run.nodes}
    return {
        node
        for node, profile in profiles.items()
        if (profile and not profile.gpus) or gpus_worked(run, node) is False
    }


def _head_node(run: JobRun) -> str | None:
    """The node that runs the batch script, if it carried little and no GPU was seen at work there."""
    totals: Counter[str] = Counter()
    for cell in run.cells:
        totals[cell["node"]] += (cell["traffic"] or 0) if cell["rail"] else 0
    if len(totals) < 2 or (first := run.nodes[0]) not in totals or gpus_worked(run, first):
        return None
    return first if totals[first] < median_high(totals.values()) * MEMBER_SHARE else None


def of_job(sources: Sources, run: JobRun) -> Roles:
    return Roles(_without_gpus(sources, run), _head_node(run))
