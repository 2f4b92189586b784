"""The causes that a job's NCCL logs show."""

from __future__ import annotations

from collections.abc import Iterator

from gate.model.nodeset import unfold
from gate.report.causes.records import Evidence, JobRun, LikelyCause, LookedAt, NotSeen, Weight
from gate.report.job_documents import Conclusion, NcclLog
from gate.report.sources import Sources

_LOG = "the NCCL log"
_OF_PROBLEM = {
    "socket": Weight.STRONG,
    "gpudirect": Weight.LIKELY,
    "far": Weight.LIKELY,
    "unused": Weight.LIKELY,
    "differs": Weight.LIKELY,
    "crossed": Weight.POSSIBLE,
}
_OF_WARNING = {"own": Weight.STRONG, "port": Weight.STRONG, "lost": Weight.LIKELY}
_MOST_WARNINGS = 8


def _weighed(log: NcclLog) -> Iterator[tuple[Conclusion, Weight]]:
    one_node = len({rank["node"] for rank in log["ranks"]}) == 1
    for problem in log["problems"]:
        if problem["kind"] == "failed":
            yield problem, Weight.STRONG if problem["nodes"] else Weight.LIKELY
        elif problem["kind"] != "warning":
            # One node's ranks talk over NVLink or PCIe.
            harmless = one_node and problem["kind"] != "differs"
            yield problem, Weight.POSSIBLE if harmless else _OF_PROBLEM[problem["kind"]]
    warned = zip((problem for problem in log["problems"] if problem["kind"] == "warning"), log["warnings"])
    first = log["first_failure"]
    for problem, row in list(warned)[:_MOST_WARNINGS]:
        # Where it is known who failed first, those that lost it are only witnesses.
        if row["role"] == "lost" and first and first["nodes"]:
            yield problem, Weight.POSSIBLE
        elif row["role"] != "follows" or not first:
            yield problem, _OF_WARNING.get(row["role"], Weight.POSSIBLE)


def causes(sources: Sources, run: JobRun) -> Iterator[Evidence]:
    if not (log := run.nccl):
        return
    for problem, weight in _weighed(log):
        yield LikelyCause(f"nccl-{problem['kind']}", weight, unfold(problem["nodes"]), problem["text"], _LOG)
    logged = {rank["node"] for rank in log["ranks"]}
    if logged:
        yield LookedAt("NCCL's warnings, adapters, plugins, versions and settings", logged)
    else:
        yield LookedAt("NCCL's warnings")
    if logged and (absent := [node for node in run.nodes if node not in logged]):
        yield NotSeen(_LOG, "none of its ranks is in the files", absent)
