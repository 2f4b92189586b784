"""One change, and how the changes that belong together become one event."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, TypedDict

from gate.model.nodeset import fold
from gate.model.text import first_few, iso_time, name_order, printable

Kind = Literal["drained", "resumed", "held", "capped", "remedy", "fabric"]
TEXT_LIMIT = 1000
_TEXTS_SHOWN = 3


class Change(NamedTuple):
    time: float
    kind: Kind
    id: str
    nodes: Sequence[str]
    check: str
    text: str  # without the nodes, except the fabric's
    late: bool = False  # a later drain of the node has been told already


class Event(TypedDict, total=False):
    event: Kind
    nodes: list[str]
    check: str
    text: str
    id: str
    time: str
    late: bool
    drained: list[str]  # in an event of the fabric
    open: int  # in that of a resume


def _joins(change: Change, first: Change) -> bool:
    same = change.kind == first.kind and change.kind != "remedy"
    return change.late == first.late and (same or (first.kind, change.kind) == ("fabric", "drained"))


def _together(changes: Iterable[Change]) -> list[list[Change]]:
    """A change joins an earlier one of its id, unless it would so overtake another of its node."""
    groups: list[list[Change]] = []
    of_id: dict[str, list[int]] = {}
    last_of: dict[str, int] = {}
    for change in sorted(changes, key=lambda change: change.time):
        nodes = () if change.kind == "fabric" else change.nodes
        earliest = max((last_of.get(node, -1) for node in nodes), default=-1)
        fitting = (at for at in of_id.get(change.id, ()) if at > earliest and _joins(change, groups[at][0]))
        if (place := next(fitting, len(groups))) == len(groups):
            groups.append([])
            of_id.setdefault(change.id, []).append(place)
        groups[place].append(change)
        last_of.update(dict.fromkeys(nodes, place))
    return groups


def _nodes(changes: Iterable[Change]) -> list[str]:
    return sorted({node for change in changes for node in change.nodes}, key=name_order)


def _text(group: Sequence[Change], drained: Sequence[str]) -> str:
    texts = list(dict.fromkeys(change.text for change in group if change.kind == group[0].kind))
    text = "; ".join(first_few(texts, _TEXTS_SHOWN))
    if group[0].kind != "fabric":
        nodes = _nodes(group)
        named = fold(nodes)
        return f"{named if len(named) < TEXT_LIMIT / 4 else f'{len(nodes)} nodes'}: {text}"
    return f"{text}. Drained: {fold(drained)}" if drained else text


def as_events(changes: Iterable[Change], open_drains: Counter[str]) -> Iterator[Event]:
    """In the order of their times. open_drains counts, by id, those that have not ended."""
    for group in _together(changes):
        first, drained = group[0], _nodes(change for change in group if change.kind == "drained")
        event = Event(
            event=first.kind,
            nodes=_nodes(group),
            check=first.check,
            text=printable(_text(group, drained))[:TEXT_LIMIT],
            id=first.id,
            time=iso_time(first.time),
            late=first.late,
        )
        if first.kind == "fabric":
            event["drained"] = drained
        if first.kind == "resumed":
            event["open"] = open_drains[first.id]
        yield event
