"""Lists and counts, as the findings say them."""

from __future__ import annotations

from collections.abc import Sequence

from gate.model.text import plural


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def counted(number: int, thing: str) -> str:
    """As in 1 leaf, 2 leaves and 1,200 switches."""
    return f"{number:,} {plural(thing, number)}"
