"""The fleet's gauges, written when a sweep ends."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping

from gate.config.cluster import Config
from gate.model.cluster import NodeState, Reservation
from gate.policy.cap import Cap, cap_for, held_nodes, pool_size
from gate.scheduler.slurm import Slurm
from gate.store.fleet import Database, holds, maps, sweeps
from gate.store.metrics import Metric
from gate.testbed.leftovers import find_leftovers


def profile_caps(
    config: Config, reservations: list[Reservation], states: Mapping[str, NodeState]
) -> Iterator[tuple[str, Collection[str], dict[str, str], Cap]]:
    """Each profile's name and nodes, the check of each node that the gate has drained, and its cap."""
    profiles: dict[str, dict[str, NodeState]] = defaultdict(dict)
    for node, state in states.items():
        if profile := config.profile_for(node):
            profiles[profile.name][node] = state
    for name, members in profiles.items():
        cap = cap_for(config.settings_for(next(iter(members))).max_drained, pool_size(members, reservations))
        yield name, members, held_nodes(members, reservations), cap


def _fabric_metrics(database: Database, config: Config) -> Iterator[Metric]:
    if not (config.fabric["read"] and (reading := maps.last_reading(database))):
        return
    counts = Counter((each.check, each.place.name if each.place else "") for each in reading.findings)
    found = [({"check": check, "switch": switch}, count) for (check, switch), count in sorted(counts.items())]
    yield Metric("fabric_findings", "What the last reading of the fabric found.", [*found])
    yield Metric("fabric_unknown", "What that reading could not judge.", [({}, len(reading.unknown))])
    when = round(reading.time, 3)
    yield Metric("fabric_last_read_timestamp_seconds", "When the fabric last gave a map.", [({}, when)])


def sweep_metrics(database: Database, database_path: str, config: Config, slurm: Slurm) -> list[Metric]:
    drained = Metric("drained_nodes", "Nodes that the gate holds drained.", [])
    full = Metric("cap_open", "1 when the cap leaves no room for another drain.", [])
    for name, _, checks, cap in profile_caps(config, slurm.reservations(), slurm.nodes()):
        for check, count in sorted(Counter(checks.values()).items()):
            labels = {"profile": name, "check": check}
            drained.samples.append((labels, count))
            full.samples.append((labels, int(not cap.has_room(checks, check))))
    left = find_leftovers(slurm, database_path)
    ends = [({"kind": kind}, round(ended, 3)) for kind, ended in sweeps.last_ends(database).items()]
    return [
        Metric("sweep_last_run_timestamp_seconds", "When the last sweep of each kind ended.", ends),
        drained,
        full,
        Metric("held_nodes", "Nodes that wait for gate-sweep release.", [({}, len(holds.held(database)))]),
        Metric(
            "fenced_leftovers",
            "Reservations and jobs of a sweep that is no longer running.",
            [({}, len(left.reservations) + len(left.jobs))],
        ),
        *_fabric_metrics(database, config),
    ]
