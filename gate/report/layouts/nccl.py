"""The view of an NCCL log."""

from __future__ import annotations

import textwrap
from collections.abc import Collection, Iterator

from gate.model.text import counted
from gate.report.job_documents import NcclLog, RankRow
from gate.report.layouts.parts import MOST_NODES
from gate.report.nccl_documents import Warner, WarningRow
from gate.report.page import Block, Cell, Heading, Sheet, Table, Words
from gate.report.views.nccl_warnings import who

_RANK_COLUMNS = ("rank", "node", "gpu", "network", "hcas", "rails", "near", "gpudirect", "problems")
_PROBLEMS = {"socket": "socket", "gpudirect": "no GDR", "far": "far NIC"}
_SHOWN_PLACES = 4
_LONGEST_EXAMPLE = 200


def _rank_row(rank: RankRow) -> list[Cell]:
    hcas = ",".join(hca.removesuffix(":1") for hca in rank["hcas"])
    return [
        rank["rank"],
        rank["node"],
        rank["gpu"],
        hcas or (rank["network"] if rank["network"] != "IB" else None),
        ",".join(rank["rails"]) or None,
        ",".join(rank["near"]) or None,
        {True: "on", False: "off", None: None}[rank["gpudirect"]],
        Words(", ".join(_PROBLEMS[problem] for problem in rank["problems"]), "bad"),
    ]


def _ranks(ranks: list[RankRow], everything: bool) -> Iterator[Block]:
    shown = ranks
    if len(ranks) > MOST_NODES and not everything:
        shown = ([rank for rank in ranks if rank["problems"]] or ranks)[: MOST_NODES // 2]
    if shown:
        columns = (">RANK", "*NODE", "GPU", "*THROUGH", "RAIL", "NEAR", "GDR", "*")
        yield Table(columns, list(map(_rank_row, shown)))
    if len(shown) < len(ranks):
        yield Words(f"These are {len(shown)} of the ranks; --all shows the rest.", "faint")


def _place(at: Warner) -> list[Cell]:
    adapter = at["adapter"] and at["adapter"] + (f" (rail {at['rail']})" if at["rail"] else "")
    return [
        at["rank"],
        at["node"],
        at["gpu"],
        adapter,
        at["peer"],
        at["time"] and at["time"].replace("T", " "),
    ]


def _warning(row: WarningRow, everything: bool) -> Iterator[Block]:
    yield Heading(f"{counted(row['count'], 'warning')}: {row['title']}")
    if row["example"] != row["title"]:
        example = row["example"] if everything else textwrap.shorten(row["example"], _LONGEST_EXAMPLE)
        yield Words(f'"{example}"', "faint")
    if row["cause"]:
        yield Words(f"Usual cause: {row['cause']}", "warn")
    shown = row["at"] if everything else row["at"][:_SHOWN_PLACES]
    yield Table((">RANK", "*NODE", ">GPU", "*ADAPTER", "*PEER", "FIRST"), list(map(_place, shown)))
    if more := len(row["at"]) - len(shown):
        yield Words(
            f"And {more} more, which --all shows. In all: {who(row['ranks'], row['nodes'])}.", "faint"
        )


def _all_clear(log: NcclLog) -> Words:
    connected = [rank for rank in log["ranks"] if rank["hcas"]]
    if not connected:
        return Words("The log shows no channel through an HCA: one node, another plugin, or it is cut short.")
    direct = ", with GPUDirect" if all(rank["gpudirect"] for rank in connected) else ""
    also = "It has no warning, and no versions, plugins or settings that differ."
    return Words(f"Nothing wrong in the log: its channels went through HCAs{direct}. {also}", "good")


def _circumstances(log: NcclLog) -> Iterator[Block]:
    rings = log["rings"]
    if rings["connections"] and not rings["crossed"]:
        how = ", going by the adapters' names" * rings["by_name"]
        yield Words(
            f"No ring crosses rails, in {counted(rings['connections'], 'connection')} between nodes{how}."
        )
    elif not rings["connections"] and len({rank["node"] for rank in log["ranks"] if rank["hcas"]}) > 1:
        yield Words(
            "The log does not show whether rings cross rails: no connection has both ends in it.", "faint"
        )
    for each in log["merged"]:
        yield Words(f"NCCL merged adapters on {each['nodes']}: {', '.join(each['adapters'])}.")
    if log["setup"]:
        pairs = (
            f"{name}{'=' if name.startswith('NCCL_') else ' '}{value}" for name, value in log["setup"].items()
        )
        yield Words(f"The ranks share: {', '.join(pairs)}.", "faint")


def blocks(log: NcclLog, everything: bool, told: Collection[str] = ()) -> Iterator[Block]:
    """told has the texts that the job's conclusion has shown already."""
    warnings, count = log["warnings"], sum(row["count"] for row in log["warnings"])
    contents = ((len(log["ranks"]), "rank"), (count, "warning"))
    yield Heading(f"NCCL log: {', '.join(counted(*each) for each in contents if each[0]) or 'no rank'}")
    for problem in log["problems"]:
        if problem["kind"] != "warning" and problem["text"] not in told:
            yield Words(problem["text"], "bad")
    if not log["problems"]:
        yield _all_clear(log)
    yield from _circumstances(log)
    yield from _ranks(log["ranks"], everything)
    shown = warnings if everything else warnings[:MOST_NODES]
    for row in shown:
        yield from _warning(row, everything)
    if more := len(warnings) - len(shown):
        yield Words(f"And {counted(more, 'more kind')} of warning, which --all shows.", "faint")


def sheet(log: NcclLog) -> Sheet:
    return Sheet(_RANK_COLUMNS, log["ranks"])
