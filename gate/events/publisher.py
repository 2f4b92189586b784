"""What a sweep calls: finds what has changed, queues it, and has it delivered."""

from __future__ import annotations

import json
import os
import sys
import time
from collections import Counter

from gate import files
from gate.config.cluster import Config
from gate.events import delivery
from gate.events.changes import as_events
from gate.events.comparison import START, Comparison
from gate.events.of_fabric import fabric_changes
from gate.events.of_nodes import node_changes
from gate.node.programs import run
from gate.scheduler.slurm import Slurm
from gate.store import syslog
from gate.store.fleet import drains, events, open_database
from gate.store.fleet.connection import BUSY_SECONDS
from gate.store.fleet.damage import DamagedDatabase
from gate.store.fleet.fences import fenced_nodes
from gate.store.fleet.rows import transaction


def queue_changes(path: str, config: Config, slurm: Slurm) -> None:
    """One sweep at a time, each with its own reading of Slurm: an older reading would undo a newer one's events."""
    turn = files.lock(f"{path}.events", BUSY_SECONDS)
    try:
        with open_database(path, write=True) as database:
            known, fenced = drains.keys(database), fenced_nodes(database)
            states, now = slurm.nodes(), time.time()
            drains.note_drains(database, states, now)
            with transaction(database):  # a change is both queued and told, or neither
                comparison = Comparison(database, config, states, now)
                of_nodes = node_changes(comparison, known, {*fenced, *fenced_nodes(database)})
                changes = [*fabric_changes(comparison, of_nodes), *of_nodes]
                still_open = Counter(entry.id for entry in comparison.kept.values() if entry.is_open)
                events.add(database, map(json.dumps, as_events(changes, still_open)), now)
                events.set_told(database, comparison.kept.values())
    finally:
        os.close(turn)


class Publisher:
    """One sweep's. Any thread may call it. What goes wrong is added to notes, and keeps no node from its test."""

    def __init__(self, path: str, config: Config, slurm: Slurm, notes: list[str]) -> None:
        self.path, self.config, self.slurm, self.notes = path, config, slurm, notes
        self._failure: str | None = None

    def _deliver(self) -> str | None:
        with open_database(self.path) as database:
            if self._failure:  # but more events may wait by now
                return str(events.backlog(database) or self._failure)
            if not events.next_waiting(database):
                return None
            seconds = self.config.on_event_deadline
            argv = [sys.executable, "-m", delivery.__name__, os.path.abspath(self.path), str(seconds)]
            result = run([*argv, *self.config.on_event], delivery.BUDGET_SECONDS + seconds + 2 * BUSY_SECONDS)
            if result.status != 0:
                return f"cannot give on_event its events: {result.errors.strip()[-200:]}"
            backlog = events.backlog(database)
        return str(backlog) if backlog else None

    def _switch_off(self) -> None:
        """What begins and ends from now on is old history when on_event is set again."""
        with open_database(self.path, write=True) as database, transaction(database):
            events.set_told(database, [entry for entry in events.told(database) if entry.kind != START])

    def publish(self) -> None:
        """After a failure it only queues, so that a program that hangs costs a sweep one deadline."""
        try:
            if not self.config.on_event:
                return self._switch_off()
            queue_changes(self.path, self.config, self.slurm)
            if failure := self._deliver():
                if self._failure in self.notes:
                    self.notes[self.notes.index(self._failure)] = failure
                self._failure = failure
        except DamagedDatabase:
            raise
        except Exception as error:
            failure = f"cannot queue the events for on_event: {error}"
        if failure and failure not in self.notes:
            self.notes.append(failure)
            syslog.log(syslog.ERROR, failure)
