"""The ledger's file, which a node's hooks change under a lock."""

from __future__ import annotations

import json
import os

from gate import files
from gate.model.ledger import Ledger
from gate.typed import Callable, TypeVar

T = TypeVar("T")
# Its holders only compute and write one small file.
_LOCK_SECONDS = 10


class LedgerFile:
    def __init__(self, state_dir: str) -> None:
        self.path = os.path.join(state_dir, "ledger.json")
        self.problem: str | None = None  # why the last change could not be kept

    def read(self) -> Ledger:
        """A damaged file reads as a node without a past."""
        try:
            return Ledger(files.read_json(self.path) or {})
        except (AttributeError, KeyError, TypeError, ValueError):
            return Ledger({})

    def change(self, edit: Callable[[Ledger], T]) -> T:
        """The edit is made even where it cannot be kept."""
        self.problem = None
        try:
            lock = files.lock(self.path + ".lock", _LOCK_SECONDS)
        except OSError as error:
            self.problem = f"cannot lock the ledger: {error}"
            return edit(self.read())
        try:
            ledger = self.read()
            before = json.dumps(ledger.as_json())
            result = edit(ledger)
            try:
                if json.dumps(ledger.as_json()) != before:
                    files.write_json(self.path, ledger.as_json())
            except OSError as error:
                self.problem = f"cannot write {self.path}: {error.strerror}"
            return result
        finally:
            os.close(lock)
