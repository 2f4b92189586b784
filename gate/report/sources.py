"""The config, Slurm and the fleet's database, each as far as the caller can read it."""

from __future__ import annotations

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from math import inf
from typing import TYPE_CHECKING, Any, Callable, TypeVar, cast

from gate.config.cluster import parse
from gate.config.setup import Setup
from gate.model.cluster import Reservation
from gate.model.errors import GateError
from gate.model.record import Record
from gate.model.text import iso_time
from gate.remedy.outlook import FleetRemedies
from gate.report.documents import Cable, Dated, Latest
from gate.scheduler import lookup
from gate.scheduler.commands import SlurmError
from gate.scheduler.library import connect
from gate.store.fleet import (
    Database,
    DatabaseError,
    cables,
    failure,
    horizon,
    maps,
    nodes,
    open_database,
    records,
)
from gate.store.fleet.nodes import NodeStatus
from gate.store.fleet.rows import ALL

if TYPE_CHECKING:
    from typing_extensions import Concatenate, ParamSpec

    from gate.fabric.map import FabricMap

    P = ParamSpec("P")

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
        self.horizon = horizon(self.now)
        self.recent = self.now - self.options["recent_days"] * 86400
        self.slurm = connect(self.config.defaults)
        self.fleet = lookup.Fleet({}, {})
        self.reservations: list[Reservation] = []
        self.database_path = self.config.database(setup.state_dir)
        self.database: Database | None = None
        self._no_database = "journals and sweeps"
        self._maps: dict[float | None, FabricMap | None] = {}  # at most one, by its last change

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
        """Opens the database if it can. A refresh may create it, so this can be tried again."""
        try:
            self.database = self.database or stack.enter_context(open_database(self.database_path))
        except GateError as error:
            self._no_database = f"journals and sweeps: {error}"
            if isinstance(error.__context__, FileNotFoundError):
                self._no_database += " (on the sweep's host, gate-report --refresh starts it)"

    def ask(
        self, query: Callable[Concatenate[Database, P], T], *values: P.args, **named: P.kwargs
    ) -> T | None:
        """Runs a query of the store. None without a database: a damaged one must not hide what Slurm says."""
        try:
            return query(self.database, *values, **named) if self.database else None
        except DatabaseError as error:
            self._no_database = f"journals and sweeps: {failure(self.database_path, error)}"
            self.database = None
            return None

    @cached_property
    def remedies(self) -> FleetRemedies:
        return FleetRemedies(self.config, self.fleet.nodes, self.reservations, self.now)

    def rows(self, query: str, *values: object) -> list[Any]:
        """Runs a query of a site's own script. The views use ask."""
        return self.ask(lambda database: list(database.execute(query, values))) or []

    def first(self, query: str, *values: object) -> Any:
        return next(iter(self.rows(query, *values)), None)

    def latest(self, node: str, kind: records.Kind, after: float = -inf, most: int = ALL) -> Iterator[Record]:
        """A node's newest records, and then as many of those that a wrong clock has dated in the future."""
        for start, end in ((after, self.horizon), (self.horizon, inf)):
            yield from self.ask(records.latest, node, kind, start, end, most) or ()

    def status(self, node: str) -> NodeStatus:
        """What the node said about itself at the last fetch; empty if there was none."""
        last = self.ask(nodes.last_fetch, node)
        return {**last.status, "fetched": last.fetched} if last else {}

    def cable(self, node: str, rail: str | None) -> Cable | None:
        if not (rail and (found := self.ask(cables.last_seen, node, rail))):
            return None
        (guid, name, _, port), seen = found
        return {"switch": name or guid, "port": port, "guid": guid, "seen": iso_time(seen)}

    def fabric_map(self, at: float) -> FabricMap | None:
        """The switches and links of that time. They are slow to load, so they stay until forget_map."""
        if (change := self.ask(maps.last_change, at)) not in self._maps:
            self.forget_map()  # first, since a map is large
            self._maps[change] = self.ask(maps.stored_map, at)
        return self._maps[change]

    def forget_map(self) -> None:
        self._maps.clear()

    def age(self, when: float) -> int:
        return max(round(self.now - when), 0)

    def timed(self, when: float) -> Latest:
        return {"time": iso_time(when), "age": self.age(when)}

    def dated(self, when: float | None, key: str = "since") -> Dated:
        return cast(Dated, {key: iso_time(when), "age": self.age(when)} if when else {key: None, "age": None})

    def all_unseen(self) -> list[str]:
        return list(dict.fromkeys(self.unseen + ([] if self.database else [self._no_database])))

    def document(self, view: str, **content: object) -> dict[str, object]:
        return {"view": view, "time": iso_time(self.now), **content, "unseen": self.all_unseen()}
