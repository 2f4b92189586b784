"""Times and foreign text, as they are shown."""

from __future__ import annotations

import time


def iso_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def printable(text: str) -> str:
    """Text from a node, job or reason, unable to steer a terminal or start a line of a log."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def size(amount: float | None) -> str:
    """Bytes, in powers of 1000 as links count them."""
    if amount is None:
        return "unknown"
    power = min((len(str(int(amount))) - 1) // 3, 5)
    return f"{amount / 1000**power:.1f} {'kMGTP'[power - 1]}B" if power else f"{amount:.0f} B"
