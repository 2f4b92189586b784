"""The default view."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Callable, Optional, TypeVar, cast

from gate.model.catalogue import REBOOT_COMMAND, reboot_command
from gate.model.nodeset import fold
from gate.model.text import counted
from gate.model.wording import in_words
from gate.report.documents import Entry, Event, Fault, Latest, Overview
from gate.report.layouts import fabric
from gate.report.layouts.notices import notices
from gate.report.layouts.parts import far_end, figure
from gate.report.page import Block, Cell, Heading, Row, Sheet, Table, Words, span

Events = dict[Optional[int], Event]
F = TypeVar("F", bound=Fault)
T = TypeVar("T")
_WIDEST_SET = 18
_FAR_ENDS = 4
_WHYS_SHOWN = 6
_READINGS_SHOWN = 2
_COLUMNS = (
    *("kind", "node", "state", "owner", "check", "name", "device", "hop", "rail", "observed", "expected"),
    *("since", "age", "repeats", "gpu_hours", "sweep", "swept", "held", "event", "far_end"),
    *("job", "next", "reason", "gone"),
)
_GONE = {
    "check": "the node's checks no longer showed it",
    "sweep": "a sweep passed the node",
    "reboot": "the node was seen to have rebooted",
    "drain": "the node has been resumed from a drain that began",
}


def _summary(document: Overview) -> Words:
    drained = document["nodes"]
    if not drained:
        return Words(
            "No drained node matches the filters." if document["filtered"] else "No node is drained.", "good"
        )
    ours = sum(entry["owner"] == "gate" for entry in drained)
    text = f"{len(drained)} of {counted(document['size'], 'node')} drained"
    if document["filtered"]:
        text += " and matching the filters"
    hours = sum(entry["gpu_hours"] or 0 for entry in drained)
    lost = f"; {figure(hours)} GPU-hours lost" if any(entry["gpu_hours"] for entry in drained) else ""
    return Words(f"{text}: {ours} by the gate, {len(drained) - ours} by others{lost}.", "strong")


def _groups(faults: list[F], also: Callable[[F], object]) -> list[list[F]]:
    """Like faults together: events, then the gate's, then others'; in each of these the largest and oldest first."""
    groups: dict[object, list[F]] = {}
    for fault in faults:
        key = (fault["check"], fault["name"], fault["device"], fault["hop"], fault["rail"], also(fault))
        groups.setdefault(key if fault["event"] is None else fault["event"], []).append(fault)

    def rank(group: list[F]) -> tuple[bool, bool, int, float]:
        return group[0]["event"] is None, not group[0]["check"], -len(group), -(_age(group) or 0)

    return sorted(groups.values(), key=rank)


def _age(group: Sequence[Fault]) -> float | None:
    return max((fault["age"] for fault in group if fault["age"] is not None), default=None)


def _named(group: Sequence[Fault]) -> tuple[Cell, list[Cell]]:
    """The first cell of a row, and the note that holds a node set too long for it."""
    nodes = fold(fault["node"] for fault in group)
    fits = len(nodes) <= _WIDEST_SET or len(group) == 1
    return (nodes, []) if fits else (counted(len(group), "node"), [Words(nodes, "strong")])


def _distinct(group: Sequence[T], value: Callable[[T], object]) -> list[str]:
    return [str(each) for each in dict.fromkeys(map(value, group)) if each]


def _fault(group: Sequence[Fault]) -> str:
    first, names = group[0], _distinct(group, lambda fault: fault["name"])
    rail = first["rail"] and f"rail {first['rail']}"
    return " ".join(filter(None, (first["check"], names[0] if len(names) == 1 else None, rail)))


def _seen(group: Sequence[Fault]) -> list[str]:
    """What was observed. Where the nodes differ, that is told of the first few."""
    nodes: dict[str, list[str]] = {}
    for fault in (fault for fault in group if fault["observed"]):
        words = in_words(fault["check"] or "", fault["observed"] or "", fault["expected"] or "")
        nodes.setdefault(words, []).append(fault["node"])
    if len(nodes) < 2:
        return list(nodes)
    told = [
        f"{names[0]}{f' and {len(names) - 1} more' * (len(names) > 1)}: {words}"
        for words, names in nodes.items()
    ]
    return [
        *told[:_READINGS_SHOWN],
        *(["The other nodes differ again"] if len(told) > _READINGS_SHOWN else []),
    ]


def _evidence(group: Sequence[Fault], events: Events) -> Iterator[Cell]:
    first = group[0]
    if (event := events.get(first["event"])) and "ended" in event:
        yield Words(f"Lost in the outage of {event['switches'][0]}", "warn")
    elif event:
        switches = f" ({', '.join(event['switches'])})" if 0 < len(event["switches"]) <= 3 else ""
        when = f"{event['count']} nodes within {span(event['seconds'])}"
        yield Words(f"One probable {event['cause']} event{switches}: {when}", "warn")
    elif seen := _seen(group):
        hop = f"link above {first['hop']}" if first["check"] != "pcie.acs" else f"bridge {first['hop']}"
        place = [first["device"], hop * (first["hop"] not in (None, first["device"]))]
        more = max(fault.get("more", 0) for fault in group)
        where = f"{', '.join(filter(None, place))}: " if any(place) else ""
        *others, last = [where + seen[0]] if len(seen) == 1 else filter(None, [where.rstrip(), *seen])
        yield from (*others, last + (f"; {counted(more, 'more fault')}" if more else ""))


def _for_any_node(entry: Entry) -> str:
    """Its next step, in words that nodes with the same step share."""
    return (entry["next"] or "").replace(reboot_command(entry["node"]), REBOOT_COMMAND)


def _next(group: list[Entry], events: Events) -> Iterator[str]:
    if (event := events.get(group[0]["event"])) and event.get("ended"):
        yield "Next: Wait for the next sweep, which tests and resumes them"
        return
    if event:
        yield f"Next: Check the {event['cause']} before any node"
        return
    if len(group) <= _FAR_ENDS:
        yield from (f"Cable: {each['node']} to {far_end(each)}" for each in group if each["cable"])
    if len(group) == 1 and "remedy" in group[0] and (tried := group[0]["remedy"]["tried"]):
        yield f"Tried: {'; '.join(each['text'] for each in tried)}"
    reboot = reboot_command(fold(each["node"] for each in group))
    yield f"Next: {_for_any_node(group[0]).replace(REBOOT_COMMAND, reboot)}"


def _sweep_of_drain(entry: Entry) -> Latest | None:
    """A result from before the drain says nothing about it, unless it led to the drain a moment later."""
    if not (last := entry["last_sweep"]):
        return None
    moment = 0 if last["result"] in ("passed", "resumed") else 60
    return last if last["age"] <= (entry["age"] or 0) + moment else None


def _drained_row(group: list[Entry], events: Events) -> list[Cell]:
    first, (nodes, notes) = group[0], _named(group)
    hours = [entry["gpu_hours"] for entry in group if entry["gpu_hours"] is not None]
    sweeps = [last for entry in group if (last := _sweep_of_drain(entry))]
    results = _distinct(sweeps, lambda sweep: sweep["result"])
    if first["owner"] == "gate":
        fault = Words(_fault(group), "bad")
        notes += _evidence(group, events)
        if held := _distinct(group, lambda entry: entry["held"]):
            notes.append(Words(f"Held: {held[0].partition(';')[0]}", "warn"))
        whys = _distinct([sweep for sweep in sweeps if sweep["result"] != "held"], lambda sweep: sweep["why"])
        notes += [f"Sweep: {why}" for why in whys if len(whys) == 1]
        notes += _next(group, events)
    else:
        fault = Words(f"not the gate's: {first['reason'] or 'no reason'}")
    notes += [Words(text, "warn") for text in _distinct(group, lambda entry: entry["replaced"])[:1]]
    repeats = max(entry["repeats"] or 0 for entry in group)
    sweep = "mixed" if len(results) > 1 else "".join(results) or None
    lost = figure(sum(hours) if hours else None)
    return [nodes, fault, span(_age(group)), repeats or None, lost, sweep, *notes]


def _course(group: Sequence[Fault]) -> Iterator[Cell]:
    """On which nodes the fault has gone, and whose date is wrong."""
    if gone := [(fault["node"], end) for fault in group if (end := fault.get("gone"))]:
        last = min((end for _, end in gone), key=lambda end: end["age"])
        where = f" on {fold(node for node, _ in gone)}" if len(gone) < len(group) else ""
        how = _GONE.get(last["by"], f"the {last['by']} no longer saw it")
        alike = all(end["by"] == last["by"] for _, end in gone)
        yield Words(f"Gone{where}" + f": {how} {span(last['age'])} ago" * alike, "good")
    if misdated := [fault["node"] for fault in group if fault["since"] and fault["age"] is None]:
        yield Words(f"Dated in the future: check the clock of {fold(misdated)}", "warn")


def _whys(group: Sequence[Fault]) -> list[str]:
    """Each reason with its nodes, unless all have the same."""
    nodes: dict[str | None, list[str]] = {}
    for fault in group:
        nodes.setdefault(fault.get("why"), []).append(fault["node"])
    whys = [(f"{fold(own)}: " if len(nodes) > 1 else "") + why for why, own in nodes.items() if why]
    if len(whys) > _WHYS_SHOWN:
        whys[_WHYS_SHOWN:] = [f"and {len(whys) - _WHYS_SHOWN} more; gate-report NODE gives each node's"]
    return whys


def _watched_row(group: Sequence[Fault], events: Events) -> list[Cell]:
    nodes, notes = _named(group)
    notes += _evidence(group, events)
    notes += _whys(group)
    notes += _course(group)
    jobs = _distinct(group, lambda fault: fault["job"])
    job = jobs[0] if len(jobs) == 1 else "several" if jobs else None
    return [nodes, Words(_fault(group) or "the sweep's doubt", "warn"), span(_age(group)), job, *notes]


def watched(document: Overview) -> Iterator[Block]:
    events: Events = {event["id"]: event for event in document["events"]}
    recent = span(document["recent_days"] * 86400)
    sections = {
        "Failing, and still in service": document["spared"],
        f"Observe mode would have drained, in the last {recent}": document["observed"],
        "Suspects: in service, and first in the next sweep": document["suspects"],
    }
    for heading, faults in sections.items():
        if groups := _groups(faults, lambda fault: (fault.get("action"), not fault.get("gone"))):
            yield Heading(heading)
            yield Table(("NODES", "*FAULT", ">AGE", "JOB"), [_watched_row(group, events) for group in groups])


def blocks(document: Overview, everything: bool = False) -> Iterator[Block]:
    yield from notices(document, everything)
    yield _summary(document)
    events: Events = {event["id"]: event for event in document["events"]}
    if groups := _groups(document["nodes"], lambda entry: _for_any_node(entry) or entry["reason"]):
        columns = ("NODES", "*FAULT", ">AGE", ">DRAINS", ">GPU-H", "SWEEP")
        yield Table(columns, [_drained_row(group, events) for group in groups])
    yield from watched(document)
    if reading := document.get("fabric_reading"):
        yield from fabric.verdict(reading, everything)


def _row(kind: str, fault: Fault) -> Row:
    sweep = cast(Entry, fault).get("last_sweep") or {}
    return {
        **fault,
        "kind": kind,
        "far_end": far_end(fault),
        "sweep": sweep.get("result"),
        "swept": sweep.get("time"),
        "gone": (fault.get("gone") or {}).get("time"),
    }


def sheet(document: Overview) -> Sheet:
    kinds: dict[str, Sequence[Fault]] = {
        "drained": document["nodes"],
        "spared": document["spared"],
        "observed": document["observed"],
        "suspect": document["suspects"],
    }
    return Sheet(_COLUMNS, (_row(kind, fault) for kind, faults in kinds.items() for fault in faults))
