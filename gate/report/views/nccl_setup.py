"""Compares the plugins, versions and settings of an NCCL log's ranks."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gate.model.nodeset import fold, fold_numbers
from gate.probes.nccl_log import Log
from gate.probes.nccl_process import VERSION
from gate.report.job_documents import Conclusion
from gate.report.nccl_documents import Difference, Variant
from gate.report.views.nccl_warnings import Nodes, who

# These differ from rank to rank or from node to node on purpose.
_INDIVIDUAL = re.compile(
    r"NCCL_(?:COMM_ID|HOSTID|DEBUG_FILE|\w+_DUMP_FILE|RAS_ADDR|MNNVL_(?:UUID|CLIQUE_ID))"
)
_SHOWN_VALUES = 3


class _Member(NamedTuple):
    node: str
    ranks: list[int]
    setup: Mapping[str, str]
    started: bool


def _members(log: Log, nodes: Nodes) -> Iterator[_Member]:
    """What is left of a cut line may look like a process, but seldom like one that has a rank."""
    any_rank = any(process.gpus for process in log.processes.values())
    for (host, _), process in log.processes.items():
        if process.gpus or not any_rank:
            ranks = [gpu.rank for gpu in process.gpus.values() if gpu.rank is not None]
            count = {"adapter count": str(len(process.hcas()))} if process.offered else {}
            yield _Member(nodes[host], ranks, {**process.setup, **count}, process.started)


def _variant(value: str | None, members: list[_Member]) -> Variant:
    ranks = fold_numbers(rank for member in members for rank in member.ranks)
    return {"value": value, "ranks": ranks, "nodes": fold(member.node for member in members)}


def _values(name: str, members: list[_Member]) -> Mapping[str | None, list[_Member]]:
    """Who has which value. A setting that every node deals out alike among its ranks has none."""
    values: dict[str | None, list[_Member]] = {}
    on_node: dict[str, set[str]] = {}
    for member in (member for member in members if name in member.setup):
        values.setdefault(member.setup[name], []).append(member)
        on_node.setdefault(member.node, set()).add(member.setup[name])
    if not name.startswith("NCCL_"):
        return values
    # NCCL logs a setting when a rank first needs it, and some only on rank 0. So a whole node must lack it.
    lacking = [member for member in members if member.started and member.node not in on_node]
    if lacking and any(0 not in member.ranks for having in values.values() for member in having):
        return {**values, None: lacking}
    dealt = len(set(map(frozenset, on_node.values()))) == 1 and (len(on_node) > 1 or name == "NCCL_IB_HCA")
    return {} if dealt and len(values) > 1 else values


def compare(log: Log, nodes: Nodes) -> tuple[dict[str, str], list[Difference]]:
    """What all ranks that name it share, and what differs."""
    members = list(_members(log, nodes))
    shared: dict[str, str] = {}
    differences: list[Difference] = []
    for name in sorted({name for member in members for name in member.setup}, key=str.lower):
        values = {} if _INDIVIDUAL.fullmatch(name) else _values(name, members)
        if len(values) > 1:
            ordered = sorted(values.items(), key=lambda each: -len(each[1]))
            differences.append({"name": name, "values": [_variant(*each) for each in ordered]})
        elif values:
            shared[name] = str(next(iter(values)))
    if all(each["name"] != VERSION for each in differences):
        versions = sorted({*log.versions, *filter(None, [shared.pop(VERSION, None)])})
        if len(versions) > 1:
            differences.append({"name": VERSION, "values": [_variant(version, []) for version in versions]})
        elif versions:
            shared = {VERSION: versions[0], **shared}
    return shared, differences


def _says(difference: Difference) -> str:
    usual, *odd = (each["value"] or "not set" for each in difference["values"])
    shown = " or ".join(odd[:_SHOWN_VALUES] + (["others"] if len(odd) > _SHOWN_VALUES else []))
    return f"{difference['name']} is {shown}, against {usual}"


def problems(differences: list[Difference]) -> Iterator[Conclusion]:
    """One for each set of ranks that is unlike the most."""
    alike: dict[tuple[str, str], list[Difference]] = {}
    for difference in differences:
        odd = difference["values"][1:]
        nodes = odd[0]["nodes"] if len(odd) == 1 else fold(filter(None, (each["nodes"] for each in odd)))
        alike.setdefault((odd[0]["ranks"] if len(odd) == 1 else "", nodes), []).append(difference)
    for (ranks, nodes), own in alike.items():
        text = f"Unlike the other ranks: for {who(ranks, nodes) if nodes else 'some'}, {'; '.join(map(_says, own))}."
        yield {
            "kind": "differs",
            "nodes": nodes,
            "text": f"{text} Give all the same software and environment.",
        }
