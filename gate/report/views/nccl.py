"""Follows each rank of an NCCL log to its GPU, HCA and rail."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gate.model.errors import GateError
from gate.model.nodeset import fold
from gate.model.text import name_order
from gate.probes import nccl_log
from gate.probes.nccl_log import Hca, Rank
from gate.probes.records import MAX_NCCL_LOG
from gate.report.documents import Conclusion, NcclLog, PortCell, RankRow
from gate.report.sources import Sources

# A channel that another rank's GPU forwards (PXN) names that rank in brackets.
_FORWARDED = re.compile(r"via NET/[\w ]{1,40}/\d+\(\d+\)")


def read_logs(paths: list[str]) -> str:
    text = ""
    for path in paths:
        try:
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                text += file.read(MAX_NCCL_LOG - len(text) + 1) + "\n"
        except OSError as error:
            raise GateError(f"{path}: {error.strerror}") from None
        if len(text) > MAX_NCCL_LOG:
            limit = f"{MAX_NCCL_LOG >> 20} MiB"
            raise GateError(f"{path}: the logs exceed {limit}; keep the lines with NCCL INFO")
    if " NCCL INFO " not in text:
        names = ", ".join(paths)
        raise GateError(f"{names}: no NCCL INFO line in plain UTF-8; run the job with NCCL_DEBUG=INFO")
    return text


class _Layout:
    """A node's rails by HCA, and the rails near each GPU: from its last status, else from its profile."""

    def __init__(self, sources: Sources, node: str, cells: list[PortCell]) -> None:
        profile, paths = sources.config.profile_for(node), sources.status(node).get("paths", [])
        ports = [(port.rail, port.name, port.port) for port in profile.rails] if profile else []
        ports += [(path["rail"], path["name"], path["port"]) for path in paths if path["role"] == "rail"]
        # Names change, so the one that the job's own window gives a rail counts.
        ports += [(cell["rail"], cell["name"], cell["port"]) for cell in cells]
        named = {rail: Hca(name, port or 1) for rail, name, port in ports if rail and name}
        self.rails = {hca: rail for rail, hca in named.items()}
        self.near = {gpu.address: {gpu.rail} for gpu in (profile.gpus if profile else ()) if gpu.rail}
        tops = [(path, path["hops"][0]["address"]) for path in paths if path["hops"]]
        for gpu, top in (each for each in tops if each[0]["role"] == "gpu"):
            beside = {port["rail"] for port, other in tops if other == top and port["role"] == "rail"}
            if rails := set(filter(None, (*beside, gpu["rail"]))):
                self.near[gpu["device"]] = rails


def _rank(rank: Rank, node: str, layout: _Layout) -> RankRow:
    return {
        "rank": rank.rank,
        "node": node,
        "gpu": rank.gpu,
        "network": rank.network,
        "offered": list(map(str, rank.offered)),
        "hcas": list(map(str, rank.used)),
        "rails": [layout.rails[hca] for hca in rank.used if hca in layout.rails],
        "near": sorted(layout.near.get(rank.gpu, ()), key=name_order),
        "gpudirect": rank.gpudirect,
        "problems": [],
    }


def _unused(ranks: list[RankRow], layout: _Layout) -> list[str]:
    """A job with some of a node's GPUs needs only some of its rails."""
    hcas = {hca for rank in ranks for hca in rank["hcas"]}
    if not hcas:
        return []
    used = {rail for rank in ranks for rail in rank["rails"]}
    if layout.rails and len(ranks) >= len(layout.rails):
        wanted = set(layout.rails.values())
    elif layout.rails:
        wanted = {rank["near"][0] for rank in ranks if rank["near"] and used.isdisjoint(rank["near"])}
    else:
        offered = dict.fromkeys(hca for rank in ranks for hca in rank["offered"])
        return [hca for hca in offered if hca not in hcas and len(ranks) >= len(offered)]
    return [f"rail {rail}" for rail in sorted(wanted - used, key=name_order)]


def _add_problems(ranks: list[RankRow], layout: _Layout, forwarded: bool) -> None:
    """The ranks of one node. No NIC is far while the rails' names are unknown."""
    used = {rail for rank in ranks for rail in rank["rails"]}
    for rank in ranks:
        near = set(rank["near"] if layout.rails else ())
        if rank["network"] == "Socket":
            rank["problems"].append("socket")
        elif rank["gpudirect"] is False:
            rank["problems"].append("gpudirect")
        # Sending by way of the GPU beside another rail is as fast, and on purpose.
        if rank["hcas"] and near and near.isdisjoint(rank["rails"]) and not (forwarded and near & used):
            rank["problems"].append("far")


def _problems(ranks: list[RankRow], unused: dict[str, list[str]]) -> Iterator[Conclusion]:
    alone = " On one node that costs little." if len({rank["node"] for rank in ranks}) == 1 else ""
    texts = {
        "socket": "Socket fallback: NCCL used TCP, and no HCA, on {}. Check NCCL_IB_DISABLE, NCCL_IB_HCA, and "
        f"that the job sees /dev/infiniband and libibverbs.{alone}",
        "gpudirect": "GPUDirect is off on {}: traffic is copied through host memory. Check nvidia_peermem and "
        "NCCL_NET_GDR_LEVEL.",
        "far": "A far NIC: on {}, a rank used none of the rails beside its GPU. Check NCCL_IB_HCA and "
        "NCCL_TOPO_FILE.",
    }
    for kind, text in texts.items():
        if nodes := fold(rank["node"] for rank in ranks if kind in rank["problems"]):
            yield {"kind": kind, "nodes": nodes, "text": text.format(nodes)}
    for rails, names in unused.items():
        text = f"An unused rail: no channel of {fold(names)} went through {rails}. Check NCCL_IB_HCA."
        yield {"kind": "unused", "nodes": fold(names), "text": text}


def follow(sources: Sources, log: str, cells: list[PortCell]) -> NcclLog:
    """The log's ranks and their problems. cells are those of the job's view, if there is one."""
    known: dict[str, list[PortCell]] = {}
    for cell in cells:
        known.setdefault(cell["node"], []).append(cell)
    hosts: dict[str, list[Rank]] = {}
    for rank in nccl_log.parse(log):
        hosts.setdefault(rank.host if rank.host in known else rank.host.partition(".")[0], []).append(rank)
    forwarded, ranks, unmapped = bool(_FORWARDED.search(log)), [], []
    unused: dict[str, list[str]] = {}
    for node, parsed in hosts.items():
        layout = _Layout(sources, node, known.get(node, []))
        own = [_rank(rank, node, layout) for rank in parsed]
        _add_problems(own, layout, forwarded)
        if idle := _unused(own, layout):
            unused.setdefault(", ".join(idle), []).append(node)
        unmapped += [node] * (not layout.rails or not layout.near)
        ranks += own
    if unmapped:
        sources.unseen.append(f"which HCA is beside which GPU on {fold(unmapped)}: nothing fetched says")
    if strangers := [node for node in hosts if known and node not in known]:
        sources.unseen.append(f"a window of this job on {fold(strangers)}, which the log names")
    ranks.sort(key=lambda rank: (rank["rank"] is None, rank["rank"] or 0))
    return {"ranks": ranks, "problems": list(_problems(ranks, unused))}
