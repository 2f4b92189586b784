"""gate-sweep blame FILE.csv"""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterable, Iterator

from gate.blame import Accusation, Assessment, assess
from gate.blame.figures import read_figures
from gate.model.text import name_order


def run(path: str, as_json: bool) -> int:
    result = assess(read_figures(path))
    print(json.dumps(_document(result), indent=2) if as_json else "\n".join(_lines(result)))
    return 0


def _document(result: Assessment) -> dict[str, object]:
    return {
        "schema": 1,
        "blamed": [accusation._asdict() for accusation in result.blamed],
        "suspects": [accusation._asdict() for accusation in result.suspects],
        "groups": [list(nodes) for nodes in dict.fromkeys(tuple(group.nodes) for group in result.groups)],
        "group_details": [group._asdict() for group in result.groups],
        "slow_rails": [rail._asdict() for rail in result.slow_rails],
        "marks": [
            {"rail": rail, "mark": result.marks[rail]} for rail in sorted(result.marks, key=name_order)
        ],
    }


def _lines(result: Assessment) -> Iterator[str]:
    yield from _section("Blamed: check the node's cable, port and adapter", map(_accusation, result.blamed))
    yield from _section("Suspect: test again with other partners", map(_accusation, result.suspects))
    yield from _section(
        "Fast within, slow across: check the switches and links between them",
        (f"{len(nodes)} nodes{_on(rail)}: {why}\n{_names(nodes)}" for nodes, rail, why in result.groups),
    )
    yield from _section(
        "Slow everywhere: check the fabric",
        (f"{'all pairs' if rail is None else f'rail {rail}'}: {why}" for rail, why in result.slow_rails),
    )
    accused = len(result.blamed) + len(result.suspects)
    unit = "nodes" if None in result.marks else "node rails"
    yield (
        f"{len(result.proven) + len(result.undecided) + accused} {unit}: {len(result.proven)} good, "
        f"{len(result.blamed)} blamed, {len(result.suspects)} suspect, {len(result.undecided)} undecided"
    )


def _section(title: str, entries: Iterable[str]) -> list[str]:
    lines = [f"  {entry}" for entry in entries]
    return [title, *lines, ""] if lines else []


def _accusation(accusation: Accusation) -> str:
    return f"{accusation.node}{_on(accusation.rail)}: {accusation.why}"


def _on(rail: str | None) -> str:
    return "" if rail is None else f" on rail {rail}"


def _names(nodes: list[str]) -> str:
    lines = textwrap.wrap(" ".join(nodes), 96, break_long_words=False, break_on_hyphens=False)
    return textwrap.indent("\n".join(lines), "    ")
