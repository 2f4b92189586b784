"""What is usual among like things."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import TypeVar

Choice = TypeVar("Choice", bound=Hashable)


def winner(votes: Iterable[Choice], lead: int = 2, least: int = 1) -> Choice | None:
    """The choice with at least half of the votes, `least` of them, and `lead` times the next one's."""
    counts = Counter(votes)
    if not counts:
        return None
    (first, most), *rest = counts.most_common(2)
    second = rest[0][1] if rest else 0
    clear = most > second and most >= max(least, lead * second) and 2 * most >= sum(counts.values())
    return first if clear else None
