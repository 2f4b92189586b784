"""Lists and counts, as findings and reports say them."""

from __future__ import annotations

from collections.abc import Sequence

from gate.model.text import plural


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def counted(count: int, noun: str) -> str:
    """As in 1 leaf, 2 leaves and 1200 switches."""
    return f"{count} {plural(noun, count)}"
