"""The config, Slurm and the fleet's database, each as far as the caller can read it."""

from __future__ import annotations

import json
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, Callable, TypeVar

from gate.config.cluster import parse
from gate.config.setup import Setup
from gate.model.cluster import Reservation
from gate.model.errors import GateError
from gate.model.text import iso_time
from gate.report.page import Document
from gate.scheduler import lookup
from gate.scheduler.commands import SlurmError
from gate.scheduler.library import connect
from gate.store.fleet import failure, open_database

T = TypeVar("T")


class Sources:
    """unseen says what a view lacks, and why."""

    def __init__(self, setup: Setup, needs_config: bool = False) -> None:
        self.setup, self.now = setup, time.time()
        self.unseen: list[str] = []
        try:
            self.config = setup.load()
        except GateError as error:
            if needs_config:
                raise
            self.config = parse("", setup.config)
            self.unseen.append(f"the config, and so the cap: {str(error).splitlines()[0]}")
        self.has_config = not self.unseen
        self.options = self.config.report
        self.recent = self.now - self.options["recent_days"] * 86400
        self.slurm = connect(self.config.defaults)
        self.fleet = lookup.Fleet({}, {})
        self.reservations: list[Reservation] = []
        self.database_path = self.config.database(setup.state_dir)
        self.database: sqlite3.Connection | None = None
        self._no_database = "journals and sweeps"

    def ask_slurm(self, needed: bool) -> None:
        with ThreadPoolExecutor(1) as pool:  # on a large cluster each command takes most of a second
            reservations = pool.submit(self.slurm.reservations)
            try:
                self.fleet = self.slurm.fleet()
            except SlurmError as error:
                if needed:
                    raise
                self.unseen.append(f"the nodes' state in Slurm: {error}")
                return
        try:
            self.reservations = reservations.result()
        except SlurmError as error:
            self.unseen.append(f"Slurm's reservations: {error}")

    def open_database(self, stack: ExitStack) -> None:
        """Without it, every query gives no rows. A refresh may create it, so this can be tried again."""
        try:
            self.database = self.database or stack.enter_context(open_database(self.database_path))
        except GateError as error:
            self._no_database = f"journals and sweeps: {error}"
            if isinstance(error.__context__, FileNotFoundError):
                self._no_database += " (on the sweep's host, gate-report --refresh starts it)"

    def ask(self, question: Callable[[sqlite3.Connection], T]) -> T | None:
        """None without a database. One that turns out damaged must not hide what Slurm says."""
        try:
            return question(self.database) if self.database else None
        except sqlite3.Error as error:
            self._no_database = f"journals and sweeps: {failure(self.database_path, error)}"
            self.database = None
            return None

    def rows(self, query: str, *values: object) -> list[sqlite3.Row]:
        return self.ask(lambda database: database.execute(query, values).fetchall()) or []

    def first(self, query: str, *values: object) -> sqlite3.Row | None:
        return next(iter(self.rows(f"{query} LIMIT 1", *values)), None)

    def status(self, node: str) -> Document:
        """What the node said about itself at the last fetch; empty if there was none."""
        row = self.first("SELECT status, fetched FROM nodes WHERE node = ? AND status IS NOT NULL", node)
        return {**json.loads(row["status"]), "fetched": row["fetched"]} if row else {}

    def cable(self, node: str, rail: str | None) -> Document | None:
        row = self.first("SELECT * FROM cables WHERE node = ? AND rail = ?", node, rail) if rail else None
        if not row:
            return None
        where = {"switch": row["switch_name"] or row["switch_guid"], "port": row["switch_port"]}
        return {**where, "guid": row["switch_guid"], "seen": iso_time(row["seen"])}

    def dated(self, when: float | None, key: str = "since") -> dict[str, Any]:
        return {
            key: iso_time(when) if when else None,
            "age": max(round(self.now - when), 0) if when else None,
        }

    def all_unseen(self) -> list[str]:
        return list(dict.fromkeys(self.unseen + [self._no_database] * (not self.database)))

    def document(self, view: str, **content: Any) -> Document:
        return {"view": view, "time": iso_time(self.now), **content, "unseen": self.all_unseen()}
