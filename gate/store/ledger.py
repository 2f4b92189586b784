"""The ledger's file, which a node's hooks change under a lock."""

from __future__ import annotations

import json
import os

from gate import files
from gate.model.ledger import Ledger
from gate.store.journal import Journal
from gate.typed import Callable, TypeVar

T = TypeVar("T")
# Its holders only compute and write one small file.
_LOCK_SECONDS = 10
_ABSENT = (FileNotFoundError, NotADirectoryError)


class LedgerFile:
    def __init__(self, state_dir: str) -> None:
        self.path = os.path.join(state_dir, "ledger.json")
        self.problem: str | None = None  # why the last change could not be kept
        self.damage: str | None = None  # what to tell the admin, if the last read found the file damaged

    def read(self) -> Ledger:
        """A file that is damaged, or missing beside a journal, reads as what the journal tells."""
        self.damage = None
        try:
            with open(self.path, "rb") as file:
                stored = json.loads(file.read())
            if "faults" not in stored:
                raise ValueError("it has no list of faults")
            return Ledger(stored)
        except (OSError, AttributeError, LookupError, TypeError, ValueError) as error:
            journal, absent = Journal(os.path.dirname(self.path)), isinstance(error, _ABSENT)
            if absent and not journal.paths():
                return Ledger({})
            from gate.policy.replay import ledger_from

            trouble = "missing" if absent else f"damaged ({error})"
            self.damage = f"{self.path} is {trouble}; its faults are taken from the journal"
            return ledger_from(journal.records())

    def _keep_damaged(self) -> None:
        import shutil

        try:
            shutil.copyfile(self.path, self.path + ".damaged")
        except OSError:
            pass  # a sound ledger matters more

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
                if self.damage:
                    self._keep_damaged()
                if self.damage or json.dumps(ledger.as_json()) != before:
                    files.write_json(self.path, ledger.as_json())
            except OSError as error:
                self.problem = f"cannot write {self.path}: {error.strerror}"
            return result
        finally:
            os.close(lock)
