"""What several layouts share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gate.report.documents import Cabled, Overview, RailsView, View
from gate.report.layouts import fabric
from gate.report.page import Block, Heading, Words

# Longer lists show only what stands out, unless --all is given.
MOST_NODES = 32
_RAILS_A_TABLE = 8


def far_end(fault: Cabled) -> str:
    return f"{fault['cable']['switch']} port {fault['cable']['port']}" if fault["cable"] else ""


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}" if value >= 10 else f"{value:.1f}"


def precise(value: float | None) -> str:
    """Three digits, for figures that are compared with each other."""
    return f"{value:.3g}" if value is not None and value < 100 else figure(value)


def by_eight(rails: Sequence[str]) -> list[Sequence[str]]:
    """Splits the rails into groups that fit into 80 columns."""
    return [rails[start : start + _RAILS_A_TABLE] for start in range(0, len(rails), _RAILS_A_TABLE)]


def slow_fabric(document: Overview | RailsView, everything: bool = False) -> Iterator[Block]:
    for each in document["fabric"]:
        nodes = each["nodes"] or f"all of profile {each['profile']}"
        text = f"Slow fabric on rail {each['rail']}, {nodes}: {each['why']}. Nobody is drained for it."
        yield Words(text, "warn")
        if beyond := each.get("path"):
            yield from fabric.path(beyond, everything)


def unseen(document: View) -> Iterator[Block]:
    if document["unseen"]:
        yield Heading("Could not see")
        yield from (Words(f"- {text}", "faint") for text in document["unseen"])
