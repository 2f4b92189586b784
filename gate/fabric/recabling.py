"""Whether the cables that a repair has moved are on their rails' leaves."""

from __future__ import annotations

from collections.abc import Collection

from gate.fabric.crossed import check_crossed
from gate.fabric.design import Design
from gate.fabric.finding import FabricFinding


def misplaced(design: Design, node: str, moved: Collection[str], standing: Collection[str]) -> str | None:
    """What to do about the moved rails, and why. None where the design cannot tell.

    standing are the switches that are known to be there still: a leaf that is not may have been replaced.
    """
    cables, group = design.nodes.get(node), design.group_of.get(node)
    if not cables or not group:
        return None
    # A node with cables on two groups' leaves belongs where its unmoved ones are.
    stayed = [(rail, link.end.switch) for rail, link in cables.items() if rail not in moved]
    group = max((group, *design.groups), key=lambda each: sum(pair in each.leaves.items() for pair in stayed))
    astray = [
        rail for rail in sorted(moved) if rail in cables and cables[rail].end.switch != group.leaves.get(rail)
    ]
    for finding in check_crossed(design) if astray else ():
        if isinstance(finding, FabricFinding) and finding.node == node:
            step = finding.action[0].lower() + finding.action[1:]
            return f"{step}; it has {finding.observed}, expected {finding.expected}"
    for rail in astray:
        end, home = cables[rail].end, group.leaves.get(rail)
        if group.rail_optimised and home and home in standing:
            here, there = design.labels.place(*end), design.labels.name(home)
            return f"move the cable of rail {rail} from {here} to {there}"
    return None
