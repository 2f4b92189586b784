"""Times and foreign text, as they are shown."""

from __future__ import annotations

import time


def iso_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def printable(text: str) -> str:
    """Text from a node, job or reason, unable to steer a terminal or start a line of a log."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
