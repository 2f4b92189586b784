"""The first lines of the default view and of that of nodes: what concerns more than one node."""

from __future__ import annotations

from collections.abc import Iterator

from gate.model.nodeset import fold
from gate.model.text import counted, first_few
from gate.report.documents import Event, MixedVersions, Overview
from gate.report.layouts.parts import slow_fabric
from gate.report.page import Block, Words, minute, span

_WIDEST_LIST = 60
_OUTAGES_SHOWN = 10
_FENCES_NAMED = 16
_FENCES = {
    True: ("Leftover of a killed sweep on {nodes}: {names}. The next gate-sweep cleans up.", "bad"),
    False: ("A sweep is testing {nodes}.", ""),
    None: ("A sweep, running or killed, has reserved {nodes}: {names}.", "warn"),
}


def _outage(event: Event) -> Words:
    lost = f"{event['switches'][0]} lost rail {event['rail']} of {event['nodes']}, {span(event['age'])} ago"
    if event["ended"]:
        return Words(
            f"Switch outage, over for {span(event['ended']['age'])}: {lost}. No node is at fault.", "warn"
        )
    return Words(f"SWITCH OUTAGE: {lost}. Check that switch, and no node's cable.", "bad")


def _mixed(mixed: MixedVersions, everything: bool) -> str:
    groups = (
        f"{each['version']} on "
        + (
            each["nodes"]
            if everything or len(each["nodes"]) <= _WIDEST_LIST
            else counted(each["count"], "node")
        )
        for each in mixed["versions"]
    )
    return f"Profile {mixed['profile']} has mixed versions of {mixed['part']}: {'; '.join(groups)}."


def notices(document: Overview, everything: bool = False) -> Iterator[Block]:
    for cap in document["caps"]:
        checks = cap["check"] or f"all checks ({', '.join(cap['checks'])})"
        share = f"the gate has drained {cap['held']} of {cap['size']} nodes of profile {cap['profile']}"
        yield Words(f"CAP REACHED for {checks}: {share}. Further nodes that fail stay in service.", "bad")
    if stuck := document.get("on_event"):
        yield Words(f"{stuck}.", "bad")
    for pause in document["pauses"]:
        length = f"for {span(pause['left'])} more, until {minute(pause['until'])} UTC"
        yield Words(f"Paused: {pause['nodes']}, {length}.", "warn")
    for leftover, (text, tone) in _FENCES.items():
        if fences := [fence for fence in document["fences"] if fence["leftover"] is leftover]:
            names = first_few([f"{fence['kind']} {fence['name']}" for fence in fences], _FENCES_NAMED)
            nodes = fold(fence["nodes"] for fence in fences if fence["nodes"])
            yield Words(text.format(nodes=nodes or "no node", names=", ".join(names)), tone)
    yield from map(_outage, [event for event in document["events"] if "ended" in event][:_OUTAGES_SHOWN])
    yield from slow_fabric(document, everything)
    for each in document["steps"]:
        yield Words(f"The sweep's {each['step']} on {each['nodes']}: {each['why']}. {each['action']}", "warn")
    yield from (Words(_mixed(mixed, everything), "warn") for mixed in document["mixed"])
