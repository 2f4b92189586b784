"""The check fabric.errors: a switch port's errors are rising."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from gate.checks.window import passes
from gate.fabric.counters import LOST, Rise, summed
from gate.fabric.finding import FabricFinding
from gate.fabric.labels import Labels
from gate.fabric.map import End, FabricMap
from gate.fabric.silence import peers

RECENT_SECONDS = 3600  # a rise is judged for this long


def error_findings(
    fabric: FabricMap, moved: Sequence[Rise], thresholds: Mapping[str, tuple[int, int]], flaps: int
) -> Iterator[FabricFinding]:
    """One for each link. As on a node, a rise must reach both a count and a rate."""
    hosts, far, labels = {link.end: link.adapter for link in fabric.host_links}, peers(fabric), Labels(fabric)
    # A node that reboots takes its links down, and a link that trains counts errors.
    boots = {(rise.at, rise.end) for rise in moved if rise.counter == LOST and rise.at not in far}
    moved = [
        rise for rise in moved if (rise.at in far or rise.at in hosts) and (rise.at, rise.end) not in boots
    ]
    lengths: Counter[tuple[End, str]] = Counter()
    for rise in moved:
        lengths[rise.at, rise.counter] += max(round(rise.end - rise.start), 1)
    limits, named = {**thresholds, LOST: (flaps, 0)}, set()
    for end, sums in sorted(summed(moved).items(), key=lambda each: -sum(each[1].values())):
        risen = [
            (counter, count)
            for counter, count in sorted(sums.items())
            if counter in limits and passes(count, limits[counter], lengths[end, counter])
        ]
        if not risen or far.get(end) in named:
            continue
        named.add(end)
        places = tuple(labels.place(*each) for each in (end, far.get(end)) if each)
        adapter = hosts.get(end)
        node, rail = (adapter.node, adapter.rail) if adapter else (None, None)
        other = f"{node} rail {rail}" if rail else adapter.description if adapter else str(places[1])
        rises = ", ".join(f"{counter} +{count}" for counter, count in risen)
        yield FabricFinding(
            "fabric.errors",
            f"{rises} at {places[0]}" if node else rises,
            "no errors",
            f"Reseat the cable from {places[0]} to {other}, and replace it if the errors go on",
            places,
            (node,) if node else (),
            rail,
        )
