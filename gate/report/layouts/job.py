"""The view of a job, and of its NCCL log."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gate.model.nodeset import unfold
from gate.model.text import counted, name_order
from gate.report.causes.ranking import named
from gate.report.job_documents import Conclusion, JobView, Measure, PortCell
from gate.report.layouts import against, conclusion, fabric, gpus, nccl
from gate.report.layouts.parts import MOST_NODES, by_eight
from gate.report.page import Block, Cell, Heading, Sheet, Table, Words, compact, minute, span
from gate.report.views.diagnosis import MEASURES

_NODES_A_CAUSE = 2
_CELL_COLUMNS = (
    *("node", "rail", "name", "device", "sent", "received"),
    *("errors", "links_lost", "retries", "congestion", "marks", "odd"),
    *("gbps", "cause_rank", "cause_weight", "cause"),
)


def headline(document: JobView) -> str:
    about = ", ".join(filter(None, (document["name"], document["user"], document["state"])))
    nodes = f" on {named(unfold(document['nodeset']))}" if document["nodeset"] else ""
    return f"Job {document['job']}{f' ({about})' * bool(about)}{nodes}"


def _circumstances(document: JobView) -> Iterator[Block]:
    if document["start"]:
        run = f", after {counted(document['restart'], 'restart')}" if document["restart"] else ""
        label = "Window" if document["cells"] else "By Slurm's record"
        length = f"{span(document['seconds'])} " if document["seconds"] is not None else ""
        still = " The job is still running." * document.get("running", False)
        yield Words(f"{label}: {length}from {minute(document['start'])} UTC{run}.{still}")
    if others := [str(restart) for restart in document["restarts"] if restart != document["restart"]]:
        yield Words(f"Its other runs: --restart {' or '.join(others)}.")
    for refusal in document["refused"]:
        yield Words(f"{refusal['node']} failed {refusal['check']} at a start, {minute(refusal['time'])} UTC.")
    if document["shared"]:
        yield Words(f"The counters of {document['shared']} include other jobs.", "warn")


def _column(cell: PortCell) -> str:
    return str(cell["rail"] or cell["name"])


def _figure(cell: PortCell | None, measure: Measure) -> Cell:
    if not cell:
        return ""
    odd, over = measure in cell["odd"], measure in cell["marks"]
    return Words("*" * odd + compact(cell[measure]), "bad" if odd else "warn" if over else "")


def _rows(nodes: dict[str, dict[str, PortCell]], rails: Sequence[str]) -> Iterator[list[Cell]]:
    for node, cells in nodes.items():
        for measure in MEASURES:
            if measure == "traffic" or any(cells[rail][measure] for rail in rails if rail in cells):
                figures = (_figure(cells.get(rail), measure) for rail in rails)
                yield [node if measure == "traffic" else "", measure, *figures]


def _matrix(cells: list[PortCell], causes: Sequence[Conclusion], everything: bool) -> Iterator[Block]:
    shown = [cell for cell in cells if cell["rail"] or cell["marks"] or everything] or cells
    rails = sorted(set(map(_column, shown)), key=name_order)
    nodes: dict[str, dict[str, PortCell]] = {}
    for cell in cells:
        nodes.setdefault(cell["node"], {})[_column(cell)] = cell
    count = len(nodes)
    if count > MOST_NODES and not everything:
        weight = {n: sum(len(c["marks"]) + 9 * len(c["odd"]) for c in nodes[n].values()) for n in nodes}
        # Of the nodes that a cause names, a few are enough to show it.
        blamed = {node for each in causes for node in unfold(each.get("nodes", ""))[:_NODES_A_CAUSE]}
        kept = set(sorted(nodes, key=lambda node: (node not in blamed, -weight[node]))[: MOST_NODES // 2])
        nodes = {node: own for node, own in nodes.items() if node in kept}
    for some in by_eight(rails):
        yield Table(("*NODE", "RAIL", *(f">{rail}" for rail in some)), list(_rows(nodes, some)))
    if cells:
        yield Words("* the odd one out. Traffic is bytes both ways; rows of zeros are left out.", "faint")
    if len(nodes) < count:
        yield Words(f"These {len(nodes)} of {count} nodes stand out most; --all shows the rest.", "faint")


def one_job(document: JobView, everything: bool = False) -> Iterator[Block]:
    if document["job"]:
        yield from _circumstances(document)
        yield from _matrix(document["cells"], document["conclusions"], everything)
        yield from gpus.blocks(document["gpus"], everything)
        if beyond := document.get("path"):
            yield Heading("The path beyond the hosts")
            yield from fabric.path(beyond, everything)
        if compared := document.get("against"):
            yield from against.blocks(document["job"], compared, everything)
        yield from conclusion.blocks(document, everything)
    if log := document.get("nccl"):
        told = document["conclusions"][: None if everything else conclusion.MOST_CAUSES]
        yield from nccl.blocks(log, everything, [each["text"] for each in told])


def blocks(document: JobView, everything: bool) -> Iterator[Block]:
    if document["job"]:
        yield Heading(headline(document))
    yield from one_job(document, everything)


def sheet(document: JobView) -> Sheet:
    """The CSV: the ranks if a log was given, the rails of two jobs, or else the ports."""
    if log := document.get("nccl"):
        return nccl.sheet(log)
    if compared := document.get("against"):
        return against.sheet(compared)
    return Sheet(_CELL_COLUMNS, conclusion.with_causes(document))
