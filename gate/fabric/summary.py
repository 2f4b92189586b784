"""A judgement as gate fabric prints it: what was found, and what was looked at."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypedDict

from gate.fabric.design import Design
from gate.fabric.finding import FabricFindingJson
from gate.fabric.judge import Judgement
from gate.fabric.map import Source
from gate.model.text import counted, listed

if TYPE_CHECKING:
    from gate.model.record import UnknownJson


class DesignJson(TypedDict):
    source: Source
    rail_optimised: bool
    nodes: int
    rails: int  # of all nodes together
    other_hosts: int
    unnamed_adapters: int
    switches: int
    leaves: int
    switch_links: int


class JudgementJson(TypedDict):
    design: DesignJson
    findings: list[FabricFindingJson]
    unknown: list[UnknownJson]


def design_json(design: Design) -> DesignJson:
    return {
        "source": design.fabric.source,
        "rail_optimised": design.rail_optimised,
        "nodes": len(design.nodes),
        "rails": sum(map(len, design.nodes.values())),
        "other_hosts": len(design.hosts.cables) - len(design.nodes),
        "unnamed_adapters": len(design.hosts.unnamed),
        "switches": len(design.fabric.switches),
        "leaves": len(design.leaves),
        "switch_links": len(design.fabric.switch_links),
    }


def as_json(judgement: Judgement) -> JudgementJson:
    return {
        "design": design_json(judgement.design),
        "findings": [finding.as_json() for finding in judgement.findings],
        "unknown": [unknown.as_json() for unknown in judgement.unknown],
    }


def as_lines(judgement: Judgement) -> Iterator[str]:
    for finding in judgement.findings:
        yield f"WARN    {finding.line()}"
        yield f"        next: {finding.action}"
    yield from (f"UNKNOWN {unknown.check}: {unknown.why}" for unknown in judgement.unknown)
    yield from looked_at(design_json(judgement.design))
    counts = Counter(finding.check for finding in judgement.findings)
    found = listed([f"{count:,} {check}" for check, count in counts.items()])
    yield f"Found: {found or 'nothing wrong'}."


def looked_at(design: DesignJson) -> Iterator[str]:
    order = "rail-optimised" if design["rail_optimised"] else "not rail-optimised"
    yield (
        f"Design: {counted(design['nodes'], 'compute node')} with {counted(design['rails'], 'rail')}, {order}; "
        f"{counted(design['leaves'], 'leaf')} among {counted(design['switches'], 'switch')}, "
        f"with {counted(design['switch_links'], 'link')} between switches."
    )
    others = {"other host": design["other_hosts"], "unnamed adapter": design["unnamed_adapters"]}
    if rest := [counted(count, thing) for thing, count in others.items() if count]:
        yield f"Judged only by the width and speed of their links: {listed(rest)}."
