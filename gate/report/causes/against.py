"""The causes that only a good run beside the job can show: a wider placement, and versions that have changed."""

from __future__ import annotations

from collections.abc import Iterator

from gate.model.text import counted
from gate.report.causes import versions
from gate.report.causes.records import Evidence, JobRun, LikelyCause, NotSeen, Weight
from gate.report.job_documents import VersionChange
from gate.report.sources import Sources

PLACEMENT = "placement"


def spread(run: JobRun) -> int:
    """The most leaves that one of its rails spans."""
    return max(map(len, run.leaves.values()), default=0)


def changed_versions(run: JobRun, good: JobRun) -> list[VersionChange]:
    here, there = versions.in_use(run, run.nodes), versions.in_use(good, good.nodes)
    return [
        VersionChange(part=part, job=sorted(here[part]), against=sorted(there[part]))
        for part in here
        if part in there and here[part].keys() != there[part].keys()
    ]


def causes(sources: Sources, run: JobRun) -> Iterator[Evidence]:
    if not (good := run.good):
        return
    basis = f"the comparison with job {good.id}"
    if absent := [node for node in good.nodes if node not in good.windows]:
        yield NotSeen(f"the window of job {good.id}", "no journal that was fetched has it", absent)
    if not (run.leaves and good.leaves):
        yield NotSeen("the leaves of both jobs", "neither a map nor a sweep has shown their cables")
    elif spread(run) > spread(good) and len(run.nodes) <= len(good.nodes):
        text = (
            f"A wider placement: on a rail the job spanned {spread(run)} leaves, and job {good.id} only "
            f"{spread(good)}, with {counted(len(good.nodes), 'node')}."
        )
        weight = Weight.LIKELY if run.had_to_wait else Weight.POSSIBLE
        yield LikelyCause(PLACEMENT, weight, [], text, basis, "Ask Slurm for fewer leaves, with --switches.")
    for change in changed_versions(run, good):
        if set(change["job"]).isdisjoint(change["against"]):  # else the job's own nodes differ, which is told
            now, then = " and ".join(change["job"]), " and ".join(change["against"])
            text = f"Another version: {versions.name(change['part'])} is {now}; job {good.id} had {then}."
            yield LikelyCause(versions.KIND, Weight.POSSIBLE, [], text, basis, f"Try the job with {then}.")
