"""An NCCL log's warnings, folded by kind, each with its rank, node, adapter and peer."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import NamedTuple, get_args

from gate.model.nodeset import fold, fold_numbers, unfold
from gate.model.text import counted, iso_time
from gate.probes.nccl_log import First, Hca, Log, Place
from gate.probes.nccl_warnings import Kind, Role
from gate.report.causes.ranking import named
from gate.report.job_documents import Conclusion
from gate.report.nccl_documents import Warner, WarningRow

Nodes = Mapping[str, str]  # by the log's name for the host
Rails = Mapping[str, Mapping[Hca, str]]  # by node
_LONGEST_SET = 60
_MOST_GPUS = 256  # once CUDA has shut down, NCCL prints any number
_ADDRESS = re.compile(r"[0-9.]+|.*:.*")


class Given(NamedTuple):
    """The first warning of one kind from one place."""

    kind: Kind
    by: Warner
    first: First


def _peer(name: str, owners: Mapping[str, set[str]], nodes: Collection[str]) -> str:
    """A peer is an address, or a name that may have a domain or an interface's suffix, as in gpu01-ib."""
    if _ADDRESS.fullmatch(name):
        owner = owners.get(name.partition("%")[0], set())
        return min(owner) if len(owner) == 1 else name
    short = name.partition(".")[0] or name
    return next((each for each in (name, short, short.rpartition("-")[0]) if each in nodes), short)


def given(log: Log, nodes: Nodes, rails: Rails, of_the_job: Collection[str]) -> list[Given]:
    """In the order in which they were read."""
    owners: dict[str, set[str]] = {}
    for (host, _), process in log.processes.items():
        for address in process.addresses:
            owners.setdefault(address, set()).add(nodes[host])
    known = {*nodes.values(), *of_the_job}
    peer = cache(lambda name: name and _peer(name, owners, known))
    of_rank: dict[int | None, tuple[str, int]] = {
        gpu.rank: id
        for id, each in log.processes.items()
        for gpu in each.gpus.values()
        if gpu.rank is not None
    }

    def warner(place: Place, first: First) -> Warner:
        host, pid = of_rank.get(place.rank) or log.whole((place.host, place.pid))
        gpus = log.processes[host, pid].gpus if host else {}
        # A helper thread may not have chosen the process's GPU.
        gpu = next(iter(gpus.values())) if len(gpus) == 1 else gpus.get(place.device)
        on = (rail for hca, rail in rails[nodes[host]].items() if hca.device == place.adapter) if host else ()
        return {
            "rank": gpu.rank if gpu else place.rank,
            "node": nodes.get(host),
            "pid": pid if host else None,
            "gpu": place.device if 0 <= place.device < _MOST_GPUS else None,
            "adapter": place.adapter,
            "rail": next(iter(on), None),
            "peer": peer(place.peer),
            "time": (first.time and iso_time(first.time).removesuffix("Z")) or None,
        }

    found = (
        Given(kind, warner(place, first), first)
        for kind, folded in log.warnings.items()
        for place, first in folded.places.items()
    )
    return sorted(found, key=lambda each: each.first.order)


def ranks_of(warners: Iterable[Warner]) -> str:
    return fold_numbers(each["rank"] for each in warners if each["rank"] is not None)


def nodes_of(warners: Iterable[Warner]) -> str:
    return fold(each["node"] for each in warners if each["node"])


def who(ranks: str, nodes: str) -> str:
    """As in "ranks 8-15 on gpu02". Long sets are cut."""
    if len(nodes) > _LONGEST_SET:
        nodes = named(unfold(nodes))
    if len(ranks) > _LONGEST_SET:
        ranks = f"{ranks[:_LONGEST_SET].rpartition(',')[0]} and more"
    if not ranks:
        return nodes or "a rank that the log does not name"
    return f"rank{'s' * (not ranks.isdecimal())} {ranks}" + (f" on {nodes}" if nodes else "")


def by_kind(log: Log, warnings: list[Given]) -> list[WarningRow]:
    """The kinds that can be a cause come before those that follow one."""
    at: dict[Kind, list[Warner]] = {}
    for each in warnings:
        at.setdefault(each.kind, []).append(each.by)
    return [
        {
            "kind": kind.id,
            "role": kind.role,
            "title": folded.example if kind.id == "unknown" else kind.title,
            "cause": kind.cause,
            "example": folded.example,
            "count": folded.count,
            "ranks": ranks_of(at[kind]),
            "nodes": nodes_of(at[kind]),
            "at": at[kind],
        }
        for kind, folded in sorted(log.warnings.items(), key=lambda each: get_args(Role).index(each[0].role))
    ]


def problem(row: WarningRow) -> Conclusion:
    source = f"{counted(row['count'], 'warning')} from {who(row['ranks'], row['nodes'])}"
    text = f"{row['title'].rstrip('.')}: {source}." + (
        f" Usual cause: {row['cause']}" if row["cause"] else ""
    )
    return {"kind": "warning", "nodes": row["nodes"], "text": text}
