"""The kernels, drivers and firmware that differ among a job's like nodes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from gate.model.text import first_few
from gate.report.causes.ranking import named
from gate.report.causes.records import Evidence, JobRun, LikelyCause, LookedAt, NotSeen, Weight
from gate.report.sources import Sources
from gate.report.views.versions import by_version

KIND = "versions"
WHAT = "the versions of kernel, drivers and firmware"
_NAMES = {"nvidia": "the NVIDIA driver", "kernel": "the kernel", "firmware": "the rails' firmware"}
_MOST_NAMED = 4


def name(part: str) -> str:
    return _NAMES.get(part, part)


def in_use(run: JobRun, nodes: Iterable[str]) -> dict[str, dict[str, list[str]]]:
    """By part and version, the nodes that had it."""
    return by_version(
        (part, version, node)
        for node in nodes
        for part, version in run.windows.get(node, {}).get("versions", {}).items()
    )


def causes(sources: Sources, run: JobRun) -> Iterator[Evidence]:
    if run.one_node:
        return
    for node, window in run.windows.items():
        yield LookedAt(WHAT, [node]) if window.get("versions") else NotSeen(WHAT, "none was noted", [node])
    for nodes in run.by_profile():
        for part, versions in in_use(run, nodes).items():
            if odd := [node for own in list(versions.values())[1:] for node in own]:
                listed = first_few([f"{each} on {named(own)}" for each, own in versions.items()], _MOST_NAMED)
                text = f"Versions differ: {name(part)} is {'; '.join(listed)}."
                action = "Bring the nodes to one version."
                yield LikelyCause(KIND, Weight.POSSIBLE, odd, text, "the windows' versions", action)
