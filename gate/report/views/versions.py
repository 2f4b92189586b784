"""Drivers and firmware that differ among the nodes of one profile, as during a roll-out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from gate.model.nodeset import fold
from gate.report.documents import MixedVersions
from gate.report.selection import Selection
from gate.report.sources import Sources
from gate.store.fleet import versions


def mixed_versions(sources: Sources, selection: Selection) -> Iterator[MixedVersions]:
    """The commonest version comes first."""
    if not any(map(selection.has_check, ("version.driver", "version.firmware"))):
        return
    found: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for node, part, version in sources.ask(versions.of_all) or ():
        if node in sources.fleet.nodes and (profile := sources.config.profile_for(node)):
            found[profile.name, part][version].append(node)
    for (name, part), groups in sorted(found.items()):
        if len(groups) > 1 and any(any(map(selection.has_node, each)) for each in groups.values()):
            ranked = sorted(groups.items(), key=lambda item: (-len(item[1]), item[0]))
            yield {
                "profile": name,
                "part": part,
                "versions": [
                    {"version": v, "nodes": fold(nodes), "count": len(nodes)} for v, nodes in ranked
                ],
            }
