"""Drivers and firmware that differ among the nodes of one profile, as during a roll-out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeVar

from gate.model.nodeset import fold
from gate.report.documents import MixedVersions
from gate.report.selection import Selection
from gate.report.sources import Sources
from gate.store.fleet import versions

Part = TypeVar("Part")


def by_version(found: Iterable[tuple[Part, str, str]]) -> dict[Part, dict[str, list[str]]]:
    """From each (part, version, node) to the nodes by part and version. The commonest version comes first."""
    parts: dict[Part, dict[str, list[str]]] = {}
    for part, version, node in found:
        parts.setdefault(part, {}).setdefault(version, []).append(node)
    return {
        part: dict(sorted(groups.items(), key=lambda group: (-len(group[1]), group[0])))
        for part, groups in parts.items()
    }


def mixed_versions(sources: Sources, selection: Selection) -> Iterator[MixedVersions]:
    if not any(map(selection.has_check, ("version.driver", "version.firmware"))):
        return
    found = by_version(
        ((profile.name, part), version, node)
        for node, part, version in sources.ask(versions.of_all) or ()
        if node in sources.fleet.nodes and (profile := sources.config.profile_for(node))
    )
    for (name, part), groups in sorted(found.items()):
        if len(groups) > 1 and any(any(map(selection.has_node, each)) for each in groups.values()):
            yield {
                "profile": name,
                "part": part,
                "versions": [
                    {"version": v, "nodes": fold(nodes), "count": len(nodes)} for v, nodes in groups.items()
                ],
            }
