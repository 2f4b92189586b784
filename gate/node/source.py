"""The one way to read a machine's files."""

from __future__ import annotations

import json
import os
import time

from gate.typed import Any

# sysfs hands out one page; the room beyond it is for /proc files.
READ_LIMIT = 16384
RECORDED = "recorded"
_RECORDING_LIMIT = 1 << 20


class Source:
    """Reads below a root, and keeps a trail that shows which read is stuck. One for each thread."""

    def __init__(self, root: str) -> None:
        self.root = root.rstrip("/") + "/"
        self.live = self.root == "/"
        self.trail: list[str] = []
        self.since = time.monotonic()
        self.own = False  # whether it is now reading from the device itself

    def locate(self, path: str) -> str:
        self.trail.append(path)
        self.since = time.monotonic()
        return self.root + path

    def data(self, path: str, size: int = READ_LIMIT) -> bytes | None:
        try:
            descriptor = os.open(self.locate(path), os.O_RDONLY)
            try:
                return os.read(descriptor, size)
            finally:
                os.close(descriptor)
        except (OSError, ValueError):
            return None

    def text(self, path: str) -> str | None:
        data = self.data(path)
        return data.decode(errors="replace").strip() or None if data else None

    def number(self, path: str, base: int = 10) -> int | None:
        try:
            return int(self.data(path, 64) or b"", base)
        except ValueError:
            return None

    def names(self, path: str) -> list[str] | None:
        """A folder's entries: none if it does not exist, None if it cannot be listed."""
        try:
            return sorted(os.listdir(self.locate(path)))
        except FileNotFoundError:
            return []
        except (OSError, ValueError):
            return None

    def link(self, path: str) -> str | None:
        try:
            return os.readlink(self.locate(path))
        except (OSError, ValueError):
            return None

    def absent(self, path: str) -> bool:
        """True only when the path is certainly not there."""
        try:
            os.stat(self.locate(path))
        except (OSError, ValueError) as error:
            return isinstance(error, (FileNotFoundError, ValueError))
        return False


def recorded(source: Source, name: str) -> dict[str, Any] | None:
    """Under another root, facts that are not files come from a recording and never from this machine."""
    try:
        content = json.loads(source.data(f"{RECORDED}/{name}.json", _RECORDING_LIMIT) or b"")
    except ValueError:
        return None
    return content if isinstance(content, dict) else None
