"""The fabric's last reading: its findings, and its leaves by rail."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gate.fabric.assemble import networks
from gate.fabric.design import Design, learn
from gate.fabric.groups import Group
from gate.model.catalogue import rank
from gate.model.nodeset import fold
from gate.model.text import name_order
from gate.report.documents import FabricFault, FabricReading, LeafCell, LeafRow
from gate.report.selection import Selection
from gate.report.sources import Sources
from gate.store.fleet import cables, maps


def concerning(sources: Sources, findings: Sequence[FabricFault], nodes: Sequence[str]) -> list[FabricFault]:
    """Those about the nodes' own cables, and those about their leaves that name no node."""
    if not findings:
        return []
    wanted = set(nodes)
    leaves = {each.switch_guid for node in nodes for each in (sources.ask(cables.noted, node) or {}).values()}
    return [
        each
        for each in findings
        if wanted.intersection(each["nodes"])
        or (not each["nodes"] and any(place["switch_id"] in leaves for place in each["places"]))
    ]


def fabric_reading(sources: Sources, selection: Selection) -> FabricReading | None:
    """None if the fabric has not been read of late."""
    reading = sources.ask(maps.last_reading)
    if not reading or reading.time < sources.recent:
        return None
    ordered = sorted(reading.findings, key=lambda each: (rank(each.check), name_order(each.subject)))
    findings: list[FabricFault] = [
        {**each.as_json(), "text": each.line()} for each in ordered if selection.has_check(each.check)
    ]
    if selection.nodes is not None:
        findings = concerning(sources, findings, list(selection.nodes))
    unknown = [each.as_json() for each in reading.unknown if selection.has_check(each.check)]
    return {"read": sources.timed(reading.time), "findings": findings, "unknown": unknown}


def _leaf(design: Design, id: str, findings: Sequence[FabricFault]) -> LeafCell:
    leaf = design.leaves.get(id)
    uplinks = len(leaf.uplinks) if leaf and design.fabric.switch_links else None
    missing = 0
    for each in (each for each in findings if each["check"] == "fabric.uplinks"):
        expected = leaf.expected_uplinks if leaf else None
        missing = max((expected or 0) - (uplinks or 0), len(each["places"]))
    return LeafCell(name=design.labels.name(id), uplinks=uplinks, missing=missing, findings=list(findings))


def _cells(
    design: Design, group: Group, at_switch: dict[str | None, list[FabricFault]], lost: Sequence[FabricFault]
) -> Iterator[tuple[str, LeafCell]]:
    for each in lost:
        if each["rail"] and not set(each["nodes"]).isdisjoint(group.nodes):
            yield each["rail"], LeafCell(name=None, uplinks=None, missing=0, findings=[each])
    for rail, id in group.leaves.items():
        yield rail, _leaf(design, id, at_switch[id])


def leaves_by_rail(sources: Sources, selection: Selection, reading: FabricReading | None) -> list[LeafRow]:
    """One row for each group of nodes that share their leaves. Those with a finding come first."""
    if not (reading and (fabric := sources.ask(maps.stored_map))):
        return []
    at_switch: dict[str | None, list[FabricFault]] = defaultdict(list)
    for each in reading["findings"]:
        for id in {place["switch_id"] for place in each["places"]}:
            at_switch[id].append(each)
    lost = [each for each in reading["findings"] if each["check"] == "fabric.rail" and each["port"] is None]
    rows = [
        LeafRow(nodes=fold(group.nodes), leaves=dict(_cells(design, group, at_switch, lost)))
        for design in map(learn, networks(fabric))
        for group in design.groups
        if any(map(selection.has_node, group.nodes))
    ]
    rows.sort(key=lambda row: name_order(row["nodes"]))
    return sorted(rows, key=lambda row: not any(cell["findings"] for cell in row["leaves"].values()))
