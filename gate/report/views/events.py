"""Many nodes with one fault on one rail at about the same time: probably a switch, or the subnet manager."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator

from gate.model.nodeset import fold
from gate.report.page import Document
from gate.report.views.entry import waits_for_subnet_manager

# Only what the far end can cause. A sweep's findings, and a job's retries, fall together in any case.
_FROM_OUTSIDE = ("link.state", "link.rate", "link.errors", "link.flap")


def _bursts(faults: list[Document], least: int, window: float) -> Iterator[list[Document]]:
    """A burst starts with least nodes within the window, and goes on for as long as that rate does."""
    faults = sorted(faults, key=lambda fault: -fault["age"])
    times = [-fault["age"] for fault in faults]
    start = end = 0
    for at, time in enumerate(times):
        reach = bisect_right(times, time + window)
        if reach - at >= least:
            if at >= end:
                yield faults[start:end]
                start = at
            end = reach
    yield faults[start:end]


def _event(burst: list[Document]) -> Document:
    first = burst[0]
    switches = Counter(fault["cable"]["switch"] for fault in burst if fault["cable"])
    return {
        "cause": "subnet manager" if waits_for_subnet_manager(first) else "switch",
        **{key: first[key] for key in ("check", "rail", "since", "age")},
        "seconds": first["age"] - burst[-1]["age"],
        "nodes": fold(fault["node"] for fault in burst),
        "count": len(burst),
        "switches": [switch for switch, _ in switches.most_common()],
    }


def find_events(faults: Iterable[Document], least: int, window: float) -> list[Document]:
    """Sets each fault's "event" to its event's place in the list, or to null."""
    alike: dict[object, dict[str, Document]] = {}
    for fault in faults:
        fault["event"] = None
        if fault["check"] in _FROM_OUTSIDE and fault["rail"] and fault["age"] is not None:
            kind = fault["check"], fault["rail"], waits_for_subnet_manager(fault)
            alike.setdefault(kind, {}).setdefault(fault["node"], fault)
    events: list[Document] = []
    for same in alike.values():
        for burst in filter(None, _bursts(list(same.values()), least, window)):
            for fault in burst:
                fault["event"] = len(events)
            events.append(_event(burst))
    return events
