"""Follows each rank of an NCCL log to its GPU, HCA and rail, and gathers what else the log shows."""

from __future__ import annotations

from collections.abc import Iterator

from gate.model.nodeset import fold
from gate.model.text import counted, name_order
from gate.probes import nccl_log
from gate.probes.nccl_log import Hca, Log, Rank
from gate.report.job_documents import Conclusion, NcclLog, PortCell, RankRow
from gate.report.sources import Sources
from gate.report.views import nccl_failure, nccl_rings, nccl_setup, nccl_warnings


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


def _gaps(log: Log, ranks: list[RankRow]) -> Iterator[str]:
    size = max((gpu.ranks for process in log.processes.values() for gpu in process.gpus.values()), default=0)
    if len(ranks) < size:
        yield f"{size - len(ranks)} of the {size} ranks: the logs have no line of their start"
    elif not ranks:
        yield "the ranks' numbers, adapters and settings: run the job with NCCL_DEBUG=INFO"
    if silent := log.silent_files:
        yield f"a line of NCCL's in {silent[0]}" + (
            f" and {counted(len(silent) - 1, 'other file')}" if silent[1:] else ""
        )
    if log.places_dropped:
        yield f"who gave the warnings beyond the first {nccl_log.MAX_PLACES:,} ranks and peers: they are only counted"
    if log.connections_dropped:
        yield "whether the later connections cross rails: there are too many to keep"


def follow(sources: Sources, log: Log | str, cells: list[PortCell]) -> NcclLog:
    """What a log, or its text, shows. cells are those of the job's view, if there is one."""
    log = Log.of_text(log) if isinstance(log, str) else log
    known: dict[str, list[PortCell]] = {}
    for cell in cells:
        known.setdefault(cell["node"], []).append(cell)
    nodes = {host: host if host in known else host.partition(".")[0] or host for host, _ in log.processes}
    hosts: dict[str, list[Rank]] = {}
    for rank in log.ranks():
        hosts.setdefault(nodes[rank.host], []).append(rank)
    gpus = (gpu for process in log.processes.values() for gpu in process.gpus.values())
    forwarded = any(channel.forwarded for gpu in gpus for channel in gpu.channels)
    layouts = {node: _Layout(sources, node, known.get(node, [])) for node in dict.fromkeys(nodes.values())}
    ranks: list[RankRow] = []
    unused: dict[str, list[str]] = {}
    for node, parsed in hosts.items():
        own = [_rank(rank, node, layouts[node]) for rank in parsed]
        _add_problems(own, layouts[node], forwarded)
        if idle := _unused(own, layouts[node]):
            unused.setdefault(", ".join(idle), []).append(node)
        ranks += own
    if unmapped := [node for node in hosts if not (layouts[node].rails and layouts[node].near)]:
        sources.unseen.append(f"which HCA is beside which GPU on {fold(unmapped)}: nothing fetched says")
    if strangers := [node for node in layouts if known and node not in known]:
        sources.unseen.append(f"a window of this job on {fold(strangers)}, which the log names")
    sources.unseen += _gaps(log, ranks)
    ranks.sort(key=lambda rank: (rank["rank"] is None, rank["rank"] or 0))
    rails = {node: layout.rails for node, layout in layouts.items()}
    given = nccl_warnings.given(log, nodes, rails, known)
    warnings, failed = nccl_warnings.by_kind(log, given), nccl_failure.first_failure(log, nodes, given)
    shared, differences = nccl_setup.compare(log, nodes)
    rings = nccl_rings.rings(log, nodes, rails)
    problems = [
        *([Conclusion(kind="failed", nodes=failed["nodes"], text=failed["text"])] if failed else []),
        *_problems(ranks, unused),
        *nccl_setup.problems(differences),
        *nccl_rings.problems(rings),
        *map(nccl_warnings.problem, warnings),
    ]
    return {
        "ranks": ranks,
        "problems": problems,
        "warnings": warnings,
        "first_failure": failed,
        "setup": shared,
        "differences": differences,
        "rings": rings,
        "merged": nccl_rings.merged(log, nodes),
    }
