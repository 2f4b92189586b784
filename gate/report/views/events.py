"""Many nodes with one fault on one rail at about the same time: probably a switch, or the subnet manager."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator

from gate.model.catalogue import describe
from gate.model.nodeset import fold
from gate.report.documents import Event, Fault
from gate.report.views.entry import waits_for_subnet_manager


def _age(fault: Fault) -> int:
    return fault["age"] or 0


def _bursts(faults: list[Fault], least: int, window: float) -> Iterator[list[Fault]]:
    """A burst starts with least nodes within the window, and goes on for as long as that rate does."""
    faults = sorted(faults, key=_age, reverse=True)
    times = [-_age(fault) for fault in faults]
    start = end = 0
    for at, time in enumerate(times):
        reach = bisect_right(times, time + window)
        if reach - at >= least:
            if at >= end:
                yield faults[start:end]
                start = at
            end = reach
    yield faults[start:end]


def _event(burst: list[Fault]) -> Event:
    first = burst[0]
    switches = Counter(fault["cable"]["switch"] for fault in burst if fault["cable"])
    return {
        "cause": "subnet manager" if waits_for_subnet_manager(first) else "switch",
        "check": first["check"],
        "rail": first["rail"],
        "since": first["since"],
        "age": first["age"],
        "seconds": _age(first) - _age(burst[-1]),
        "nodes": fold(fault["node"] for fault in burst),
        "count": len(burst),
        "switches": [switch for switch, _ in switches.most_common()],
    }


def find_events(faults: Iterable[Fault], least: int, window: float) -> list[Event]:
    """Sets each fault's "event" to its event's place in the list, or to null."""
    alike: dict[object, dict[str, Fault]] = {}
    for fault in faults:
        fault["event"] = None
        if describe(fault["check"] or "").far_end and fault["rail"] and fault["age"] is not None:
            kind = fault["check"], fault["rail"], waits_for_subnet_manager(fault)
            alike.setdefault(kind, {}).setdefault(fault["node"], fault)
    events: list[Event] = []
    for same in alike.values():
        for burst in filter(None, _bursts(list(same.values()), least, window)):
            for fault in burst:
                fault["event"] = len(events)
            events.append(_event(burst))
    return events
