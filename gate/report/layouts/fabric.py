"""The fabric's findings, and the path beyond the hosts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gate.model.nodeset import fold
from gate.model.path import PathJson, path_lines
from gate.model.sweep import SlowPath
from gate.model.text import counted
from gate.report.documents import FabricFault, FabricReading
from gate.report.page import Block, Cell, Heading, Table, Words, more_with_all, span

_SHOWN = 8


def findings_table(findings: Sequence[FabricFault], everything: bool) -> Iterator[Block]:
    shown = findings if everything else findings[:_SHOWN]
    rows: list[list[Cell]] = [
        [
            Words(each["check"], "warn"),
            each["text"].removeprefix(each["check"]).lstrip(": "),
            f"Next: {each['action']}",
        ]
        for each in shown
    ]
    if rows:
        yield Table(("CHECK", "*FINDING"), rows)
    yield from more_with_all(len(findings) - len(shown))


def verdict(reading: FabricReading, everything: bool) -> Iterator[Block]:
    found = counted(len(reading["findings"]), "finding") if reading["findings"] else "nothing wrong"
    unjudged = f"; {len(reading['unknown'])} unknown" if reading["unknown"] else ""
    hint = ", which --all shows" if unjudged and not everything else ""
    text = f"The fabric, as read {span(reading['read']['age'])} ago: {found}{unjudged}{hint}"
    yield Heading(text) if reading["findings"] else Words(f"{text}.", "faint" if unjudged else "good")
    yield from findings_table(reading["findings"], everything)
    for each in reading["unknown"] if everything else ():
        yield Words(f"Unknown: {each['check']}: {each['why']}", "faint")


def path(beyond: PathJson, everything: bool) -> Iterator[Block]:
    found = beyond["found"] if everything else beyond["found"][:_SHOWN]
    lines, count = path_lines({**beyond, "found": found}), len(found) or 1
    yield from (Words(line, "warn" if found else "") for line in lines[:count])
    yield from more_with_all(len(beyond["found"]) - len(found))
    yield from (Words(line, "faint") for line in lines[count:])


def slow_paths(paths: Sequence[SlowPath], everything: bool) -> Iterator[Block]:
    for each in paths:
        yield Heading(f"The path of the slow {each['kind']} {fold(each['nodes'])} on rail {each['rail']}")
        yield from path(each["path"], everything)
