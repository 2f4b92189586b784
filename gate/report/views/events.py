"""Many nodes with one fault at about the same time: a switch's outage, or probably that or the subnet manager."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from gate.model.catalogue import describe
from gate.model.nodeset import fold
from gate.model.text import iso_time, name_order
from gate.report.documents import Event, Fault
from gate.report.sources import Sources
from gate.report.views.entry import waits_for_subnet_manager
from gate.store.fleet import outages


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


def switch_outages(sources: Sources) -> list[Event]:
    """The recent ones, the latest first."""
    events: list[Event] = []
    for outage in sources.ask(outages.recent, sources.recent) or ():
        links = sources.ask(outages.links_of, outage) or []
        nodes, rails = {link.node for link in links}, sorted({link.rail for link in links}, key=name_order)
        events.append(
            {
                "cause": "switch",
                "check": "link.state",
                "rail": ",".join(rails),
                "since": iso_time(outage.since),
                "age": sources.age(outage.since),
                "seconds": round(outage.until - outage.since),
                "nodes": fold(nodes),
                "count": len(nodes),
                "switches": [outage.name],
                "ended": sources.timed(outage.ended) if outage.ended else None,
            }
        )
    return events


def find_events(
    faults: Iterable[Fault], least: int, window: float, known: Sequence[Event] = ()
) -> list[Event]:
    """Sets each fault's "event" to its event's place in the list, or to null. The known outages come first."""
    alike: dict[object, dict[str, Fault]] = {}
    places = {event["switches"][0]: place for place, event in reversed(list(enumerate(known)))}
    for fault in faults:
        fault["event"] = places.get(fault.get("outage", ""))
        if (
            fault["event"] is None
            and describe(fault["check"] or "").far_end
            and fault["rail"]
            and fault["age"] is not None
        ):
            kind = fault["check"], fault["rail"], waits_for_subnet_manager(fault)
            alike.setdefault(kind, {}).setdefault(fault["node"], fault)
    events = list(known)
    for same in alike.values():
        for burst in filter(None, _bursts(list(same.values()), least, window)):
            for fault in burst:
                fault["event"] = len(events)
            events.append(_event(burst))
    return events
