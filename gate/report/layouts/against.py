"""A job beside a good run."""

from __future__ import annotations

from collections.abc import Iterator

from gate.model.nodeset import unfold
from gate.model.text import first_few
from gate.report.causes import versions
from gate.report.causes.ranking import named
from gate.report.job_documents import Comparison, RailRates
from gate.report.layouts.parts import precise
from gate.report.page import Block, Cell, Heading, Sheet, Table, Words, minute, span

_COLUMNS = ("rail", "gbps", "against_gbps", "change", "slowest", "slowest_gbps", "follows")
_MOST_LEAVES = 8
_NOTABLE_DROP = -0.2


def _row(rail: RailRates) -> list[Cell]:
    change = rail["change"]
    shown = None if change is None else Words(f"{change:+.0%}", "bad" if change <= _NOTABLE_DROP else "")
    slowest = rail["slowest"] and f"{rail['slowest']} at {precise(rail['slowest_gbps'])}"
    return [
        rail["rail"],
        precise(rail["gbps"]),
        precise(rail["against_gbps"]),
        shown,
        slowest,
    ]


def _differences(compared: Comparison, everything: bool) -> Iterator[list[Cell]]:
    def nodes(folded: str) -> str:
        return (folded if everything else named(unfold(folded))) or "none"

    def leaves(names: list[str]) -> str:
        return ", ".join(names if everything else first_few(names, _MOST_LEAVES)) or "none"

    yield ["own nodes", nodes(compared["nodes"]["job"]), nodes(compared["nodes"]["against"])]
    if all((spread := compared["leaves_a_rail"]).values()):
        yield ["leaves a rail", spread["job"], spread["against"]]
        yield ["own leaves", leaves(compared["leaves"]["job"]), leaves(compared["leaves"]["against"])]
    for each in compared["versions"]:
        yield [
            versions.name(each["part"]).removeprefix("the "),
            ", ".join(each["job"]),
            ", ".join(each["against"]),
        ]


def blocks(job: str, compared: Comparison, everything: bool) -> Iterator[Block]:
    good, both = compared["job"], len(unfold(compared["nodes"]["both"]))
    yield Heading(f"Against job {good}")
    ran = (
        f"It ran {span(compared['seconds'])} from {minute(compared['start'])} UTC. "
        if compared["start"]
        else ""
    )
    yield Words(f"{ran}Nodes in both jobs: {both}.")
    if compared["rails"]:
        columns = ("RAIL", f">JOB {job}", f">JOB {good}", ">CHANGE", f"*LEAST IN JOB {job}")
        yield Table(columns, list(map(_row, compared["rails"])))
        yield Words("Gb/s sent over the whole run, by the median node.", "faint")
    yield Table(("", f"*JOB {job}", f"*JOB {good}"), list(_differences(compared, everything)))


def sheet(compared: Comparison) -> Sheet:
    return Sheet(_COLUMNS, [{**rail, "follows": compared["follows"]} for rail in compared["rails"]])
