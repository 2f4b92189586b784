"""The fabric's own faults on a job's path: slow links, crossed rails and missing uplinks."""

from __future__ import annotations

from collections.abc import Iterator

from gate.model.catalogue import describe
from gate.report.causes.network import SWITCHES
from gate.report.causes.records import Evidence, JobRun, LikelyCause, LookedAt, NotSeen, Weight
from gate.report.sources import Sources
from gate.store.fleet import switch_counters

KIND = "fabric"
MAP = "the fabric's map"


def causes(sources: Sources, run: JobRun) -> Iterator[Evidence]:
    if run.one_node or not run.start:
        return
    if not run.path:
        yield NotSeen("the switches", "no map of the fabric has these nodes (see gate fabric)")
        return
    yield LookedAt(MAP)
    end = run.end or sources.now
    first, last = sources.ask(switch_counters.readings_around, run.start, end) or (0, 0)
    read = first < end and last > run.start
    yield LookedAt(SWITCHES) if read else NotSeen(SWITCHES, "they were not read around this time")
    found = run.path["found"]
    waited = run.had_to_wait or any(each["kind"] == "waiting" for each in found)
    for each in (each for each in found if each["kind"] == "finding"):
        # Fewer uplinks cost nothing until they are full.
        if (check := str(each["check"])) != "fabric.uplinks" or waited:
            yield LikelyCause(
                KIND,
                Weight.LIKELY if waited else Weight.POSSIBLE,
                [],
                f"On the job's path: {each['text']}.",
                f"{MAP}, and ports that had to wait" if waited else MAP,
                f"{describe(check).action}.",
                f"On the job's path: several findings of {check}.",
            )
