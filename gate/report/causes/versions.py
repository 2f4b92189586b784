"""The kernels, drivers and firmware that differ among a job's like nodes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from gate.report.causes.ranking import named
from gate.report.causes.records import Evidence, JobRun, LikelyCause, LookedAt, NotSeen, Weight
from gate.report.sources import Sources

KIND = "versions"
WHAT = "the versions of kernel, drivers and firmware"
_NAMES = {"nvidia": "the NVIDIA driver", "kernel": "the kernel", "firmware": "the rails' firmware"}
_MOST_NAMED = 3


def name(part: str) -> str:
    return _NAMES.get(part, part)


def in_use(run: JobRun, nodes: Iterable[str]) -> dict[str, dict[str, list[str]]]:
    """By part and version, the nodes that had it."""
    found: dict[str, dict[str, list[str]]] = {}
    for node in (node for node in nodes if node in run.windows):
        for part, version in run.windows[node].get("versions", {}).items():
            found.setdefault(part, {}).setdefault(version, []).append(node)
    return found


def causes(sources: Sources, run: JobRun) -> Iterator[Evidence]:
    if run.one_node:
        return
    for node, window in run.windows.items():
        yield LookedAt(WHAT, [node]) if window.get("versions") else NotSeen(WHAT, "none was noted", [node])
    for nodes in run.by_profile():
        for part, versions in in_use(run, nodes).items():
            usual, *others = sorted(versions, key=lambda version: -len(versions[version]))
            if others:
                listed = "; ".join(
                    f"{each} on {named(versions[each])}" for each in (usual, *others[:_MOST_NAMED])
                )
                text = f"Versions differ: {name(part)} is {listed}{'; and others' * (len(others) > _MOST_NAMED)}."
                odd = [node for version in others for node in versions[version]]
                action = "Bring the nodes to one version."
                yield LikelyCause(KIND, Weight.POSSIBLE, odd, text, "the windows' versions", action)
