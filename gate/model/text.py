"""Times, sizes, names and foreign text, as they are shown."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from functools import lru_cache


def iso_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def printable(text: str) -> str:
    """Text from a node, job or reason, unable to steer a terminal or start a line of a log."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


@lru_cache(maxsize=2**16)
def name_order(name: str | None) -> tuple[str, str]:
    """A sort key that puts node9 before node10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), name or ""), name or ""


def size(amount: float | None) -> str:
    """Bytes, in powers of 1000 as links count them."""
    if amount is None:
        return "unknown"
    power = min((len(str(int(amount))) - 1) // 3, 5)
    return f"{amount / 1000**power:.1f} {'kMGTP'[power - 1]}B" if power else f"{amount:.0f} B"


def plural(noun: str, count: int) -> str:
    """The noun as it goes with the count, as in leaf, leaves and switches."""
    return noun if count == 1 else re.sub(r"f$", "ve", re.sub(r"ch$", "che", noun)) + "s"


def counted(count: int, noun: str) -> str:
    """As in 1 leaf, 2 leaves and 1200 switches."""
    return f"{count} {plural(noun, count)}"


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def first_few(texts: Sequence[str], most: int) -> list[str]:
    """At most so many, and then one such as "and 3 more"."""
    return list(texts) if len(texts) <= most else [*texts[:most], f"and {len(texts) - most} more"]
