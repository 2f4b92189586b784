"""The paths of the pairs and the groups that one sweep has found slow."""

from __future__ import annotations

import time
from collections.abc import Sequence

from gate.config.cluster import Config
from gate.config.setup import Setup
from gate.fleet.paths import path_beyond
from gate.model.sweep import FabricJson, SlowPath
from gate.store.fleet import Database
from gate.store.fleet.sweeps import SlowPair

MOST_PATHS, MOST_FOUND = 16, 16
_TRACE_SECONDS, _TEST_SECONDS = 15, 30


def slow_paths(
    database: Database, config: Config, setup: Setup, pairs: Sequence[SlowPair], groups: Sequence[FabricJson]
) -> list[SlowPath]:
    """The groups come first, and stand for the pairs that they are part of. pairs is not empty."""
    wanted = [("group", group["nodes"], group["rail"], pairs) for group in groups]
    explained = {(node, group["rail"]) for group in groups for node in group["nodes"]}
    for pair in pairs:
        if explained.isdisjoint({(pair.a, pair.rail), (pair.b, pair.rail)}):
            wanted.append(("pair", [pair.a, pair.b], pair.rail, [pair]))
    ends, found = time.monotonic() + config.fabric["deadline"], []
    for kind, nodes, rail, tests in wanted[:MOST_PATHS]:
        start, end = min(each.first for each in tests), max(each.last for each in tests) + _TEST_SECONDS
        seconds = min(max(ends - time.monotonic(), 0), _TRACE_SECONDS)
        # A group is slow towards the others, so its path leads to its partners.
        met = [each[:2] for each in tests if each.rail == rail and not {*nodes}.isdisjoint(each[:2])]
        among = {*nodes}.union(*met)
        if path := path_beyond(database, config, setup, among, [rail] if rail else None, start, end, seconds):
            found.append(SlowPath(kind=kind, nodes=nodes, rail=rail, path=path.as_json(MOST_FOUND)))
    return found
