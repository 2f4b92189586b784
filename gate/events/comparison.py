"""What the sources of changes share while they compare the database with what has been told."""

from __future__ import annotations

from collections.abc import Mapping

from gate.config.cluster import Config
from gate.model.cluster import NodeState
from gate.store.fleet import Database, events
from gate.store.fleet.events import Told

# What has been over for longer than this is no news, and what was told of it is forgotten.
NEWS_SECONDS = 7 * 86400
START = "start"


class Comparison:
    """kept takes the place of told, so a source adds each entry that it still needs."""

    def __init__(
        self, database: Database, config: Config, states: Mapping[str, NodeState], now: float
    ) -> None:
        self.database, self.config, self.states, self.now = database, config, states, now
        self.told = {entry.identity: entry for entry in events.told(database)}
        self.kept: dict[tuple[str, ...], Told] = {}
        start = self.told.get((START, "", ""), Told(START, since=now))
        self.keep(start._replace(since=min(start.since, now)))
        self.oldest = now - NEWS_SECONDS
        # Of what began earlier, only that which still stands is told.
        self.start = max(min(start.since, now), self.oldest)

    def told_of(self, kind: str) -> list[Told]:
        return [entry for entry in self.told.values() if entry.kind == kind]

    def keep(self, entry: Told) -> bool:
        """Returns whether the entry is new."""
        is_new = entry.identity not in self.told and entry.identity not in self.kept
        self.kept[entry.identity] = entry
        return is_new
