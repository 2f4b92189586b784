"""A node's findings and windows: one file a record, on shelves that are each bounded on their own."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator

from gate import files
from gate.typed import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from gate.model.record import Record

RECORD_VERSION = 1
# Routine records never push rarer ones out.
SHELVES = ("drains", "faults", "warnings", "clean")
_DRAFT_SECONDS = 3600


def new_id() -> str:
    return os.urandom(3).hex()


def _shelf(record: Record) -> str:
    if record["action"] in ("drained", "failed-hook"):
        return "drains"
    if record["verdict"] == "fail" or any(finding["suspect"] for finding in record["findings"]):
        return "faults"
    return "warnings" if record["findings"] else "clean"


class Journal:
    def __init__(self, state_dir: str) -> None:
        self.folder = os.path.join(state_dir, "journal")

    def write(self, record: Record, most: int, days: float) -> None:
        """A hook may write its record twice: before it drains, and with the outcome."""
        name = f"{int(record['time'] * 1e6):017d}-{record['id']}.json"
        shelf = _shelf(record)
        # First, so that a full disk has this much room again.
        self._prune(shelf, most - 1, days, name)
        files.write_json(os.path.join(self.folder, shelf, name), {"version": RECORD_VERSION, **record})
        if shelf == "drains":
            files.remove(os.path.join(self.folder, "faults", name))

    def _names(self, shelf: str) -> list[str]:
        try:
            return sorted(os.listdir(os.path.join(self.folder, shelf)))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _prune(self, shelf: str, most: int, days: float, writing: str = "") -> None:
        names = self._names(shelf)
        while names and names[0].startswith("."):
            files.remove_if_older(os.path.join(self.folder, shelf, names.pop(0)), _DRAFT_SECONDS)
        excess = len(names) - most - (writing in names)
        oldest_kept = f"{int((time.time() - days * 86400) * 1e6):017d}"
        for index, name in enumerate(names):
            if index >= excess and name >= oldest_kept:
                break
            files.remove(os.path.join(self.folder, shelf, name))

    def prune(self, most: int, days: float) -> None:
        for shelf in SHELVES:
            self._prune(shelf, most, days)

    def paths(self) -> list[str]:
        """Oldest first. A file's name starts with its record's time in microseconds."""
        found = {name: shelf for shelf in reversed(SHELVES) for name in self._names(shelf) if name[0] != "."}
        return [os.path.join(self.folder, found[name], name) for name in sorted(found)]

    def records(self, damaged: list[str] | None = None) -> Iterator[Record]:
        """Oldest first. A file that a power cut has damaged is passed over, and named in damaged."""
        for path in self.paths():
            record = files.read_json(path)
            if record and record.keys() >= {"id", "time", "hook", "findings"}:
                yield cast("Record", record)
            elif damaged is not None and os.path.exists(path):
                damaged.append(path)
