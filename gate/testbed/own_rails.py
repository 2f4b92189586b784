"""Tests a rail against another rail of the same node, through the fabric."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from copy import copy

from gate.model.catalogue import BANDWIDTH, GPU_MEMORY, LATENCY
from gate.model.profile import Device
from gate.policy.trials import Trial
from gate.probes.reading import NodeReading
from gate.testbed.ladder import LadderRun
from gate.testbed.protocol import Lease

# Latency comes first: where there is no route, its one small packet is all that goes astray.
STEPS = (LATENCY, BANDWIDTH, GPU_MEMORY)


def counterparts(reading: NodeReading, rail: str) -> list[str]:
    """The node's rails whose traffic with this one has to cross both cables, and that can keep up with it."""
    seen, own = reading.document["rails"], reading.rails[rail]

    def fits(label: str, other: Device) -> bool:
        # One card can pass traffic between its own ports, and the kernel between two software devices.
        cards = {seen[rail].get("card"), seen[label].get("card")}
        apart = len(cards) == 2 and all(cards) and not (own.netdev or other.netdev)
        as_fast = reading.marks.get(label, 0) >= reading.marks.get(rail, 0)
        return apart and as_fast and other.link_layer == own.link_layer

    return [label for label, other in reading.rails.items() if fits(label, other)]


def far_end(lease: Lease, rail: str, other: str) -> Lease:
    """The same node with these two rails' labels swapped, so that a step on the one meets the other."""
    reading, labels = lease.reading, {rail: other, other: rail}

    def swapped(devices: Iterable[Device]) -> tuple[Device, ...]:
        return tuple(each._replace(rail=labels.get(each.rail or "", each.rail)) for each in devices)

    profile = reading.profile._replace(
        gpus=swapped(reading.profile.gpus), ports=swapped(reading.profile.ports)
    )
    rails = {labels.get(label, label): seen for label, seen in reading.document["rails"].items()}
    twin = copy(lease)
    twin.reading = NodeReading({**reading.document, "profile": profile.as_json(), "rails": rails})
    return twin


def run(new_ladder: Callable[[Lease, Lease], LadderRun], lease: Lease, rail: str, other: str) -> list[Trial]:
    """Runs the steps from the rail to the other, and records them."""
    ladder = new_ladder(lease, far_end(lease, rail, other))
    trials = ladder.in_turn(STEPS, rail)
    ladder.testbed.history.add_trials(t._replace(body={**t.body, "own_rail": other}) for t in trials)
    return trials
