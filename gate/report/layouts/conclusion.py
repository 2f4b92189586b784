"""A job's likely causes in their order, and what was and was not looked at."""

from __future__ import annotations

from collections.abc import Iterator

from gate.model.nodeset import unfold
from gate.report.job_documents import Conclusion, JobView
from gate.report.page import Block, Cell, Heading, Row, Table, Words, more_with_all

_TONES = {"strong": "bad", "likely": "warn", "possible": ""}
MOST_CAUSES, _MOST_FOLDED = 8, 2


def _row(rank: int, cause: Conclusion, everything: bool) -> list[Cell]:
    lines, tone = cause["folded"], _TONES[cause["weight"]]
    shown = lines if everything else lines[:_MOST_FOLDED]
    notes = [f"- {line.removesuffix(cause['action']).strip()}" for line in shown]
    if shown != lines:
        notes.append(f"- and {len(lines) - len(shown)} more like these")
    basis = Words(f"Rests on {'; '.join(cause['rests_on'])}.", "faint")
    return [Words(f"{rank} {cause['weight']}", tone), Words(cause["text"], tone), *notes, basis]


def blocks(document: JobView, everything: bool) -> Iterator[Block]:
    yield Heading("Conclusion")
    if compared := document.get("against"):
        yield Words(compared["text"], "strong")
    causes = [each for each in document["conclusions"] if "weight" in each]
    for each in (each for each in document["conclusions"] if "weight" not in each):
        yield Words(each["text"], "good" if each["kind"] == "nothing" else "warn")
    shown = causes if everything else causes[:MOST_CAUSES]
    if shown:
        yield Table(("RANK", "*CAUSE"), [_row(rank, each, everything) for rank, each in enumerate(shown, 1)])
    yield from more_with_all(len(causes) - len(shown))
    clear = all(each["weight"] == "possible" for each in causes)
    if (looked := document.get("looked_at")) and (clear or everything):
        yield Heading("Looked at")
        yield from (Words(f"- {text}", "faint") for text in looked)
    if missed := document.get("not_looked_at"):
        yield Heading("Not looked at")
        yield from (Words(f"- {text}", "faint") for text in missed)


def with_causes(document: JobView) -> Iterator[Row]:
    """Each port with the likeliest cause that concerns it. A cause that concerns no port has a row of its own."""
    causes = [(rank, each) for rank, each in enumerate(document["conclusions"], 1) if "weight" in each]
    ports = {(cell["node"], cell["rail"] or cell["name"]) for cell in document["cells"]}
    nodes = {node for node, _ in ports}
    first: dict[tuple[str, str | None], Row] = {}
    apart: list[Row] = []
    for rank, cause in causes:
        row = {"cause_rank": rank, "cause_weight": cause["weight"], "cause": cause["text"]}
        named = ports.intersection((at["node"], at["rail"] or at["name"]) for at in cause["at"])
        whole = set() if named else nodes.intersection(unfold(cause["nodes"]))
        free = [port for port in named or ports if (named or port[0] in whole) and port not in first]
        first.update(dict.fromkeys(free, row))
        apart += [] if free else [{"node": cause["nodes"], **row}]
    for cell in document["cells"]:
        yield {**cell, **first.get((cell["node"], cell["rail"] or cell["name"]), {})}
    yield from apart
