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
    """kept takes the place of told, so a source adds each mark that it still needs."""

    def __init__(
        self, database: Database, config: Config, states: Mapping[str, NodeState], now: float
    ) -> None:
        self.database, self.config, self.states, self.now = database, config, states, now
        self.told = {mark[:3]: mark for mark in events.told(database)}
        self.kept: dict[tuple[str, ...], Told] = {}
        start = self.told.get((START, "", ""), Told(START, since=now))
        self.keep(start._replace(since=min(start.since, now)))
        self.oldest = now - NEWS_SECONDS
        # Of what began earlier, only that which still stands is told.
        self.start = max(min(start.since, now), self.oldest)

    def marks(self, kind: str) -> list[Told]:
        return [mark for mark in self.told.values() if mark.kind == kind]

    def keep(self, mark: Told) -> bool:
        """Returns whether the mark is new."""
        is_new = mark[:3] not in self.told and mark[:3] not in self.kept
        self.kept[mark[:3]] = mark
        return is_new
