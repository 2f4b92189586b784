"""Lists and counts, as the findings say them."""

from __future__ import annotations

import re
from collections.abc import Sequence


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def counted(number: int, thing: str) -> str:
    """As in 1 leaf, 2 leaves and 1,200 switches."""
    plural = re.sub(r"f$", "ve", re.sub(r"ch$", "che", thing)) + "s"
    return f"{number:,} {thing if number == 1 else plural}"
