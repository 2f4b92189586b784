"""The default view: drained nodes, and all else that wants an admin's attention."""

from __future__ import annotations

from collections.abc import Iterable
from typing import cast

from gate.model.nodeset import unfold
from gate.model.text import name_order
from gate.policy.ownership import our_reason
from gate.report.documents import Fault, Overview
from gate.report.selection import Selection
from gate.report.sources import Sources
from gate.report.views import notices, site_checks, watch
from gate.report.views.entry import node_entry
from gate.report.views.events import find_events, switch_outages
from gate.report.views.fabric import fabric_reading
from gate.report.views.versions import mixed_versions
from gate.store.fleet.events import backlog


def _in_order(faults: Iterable[Fault]) -> list[Fault]:
    return sorted(faults, key=lambda fault: name_order(fault["node"]))


def overview(sources: Sources, selection: Selection) -> Overview:
    states, options = sources.fleet.nodes, sources.options
    lists = {
        "nodes": _in_order(
            node_entry(sources, name) for name, state in states.items() if state.drained or our_reason(state)
        ),
        "spared": _in_order(watch.spared(sources)),
        "observed": _in_order(watch.observed(sources)),
        "suspects": _in_order(watch.suspects(sources)),
    }
    # Before the filters: a switch serves more than the nodes that were asked about.
    faults = (fault for faults in lists.values() for fault in faults)
    outages = switch_outages(sources)
    events = find_events(faults, options["event_nodes"], options["event_window"], outages)
    chosen = {name: list(filter(selection.has, faults)) for name, faults in lists.items()}
    met = {fault["event"] for faults in chosen.values() for fault in faults}
    # During the grace an outage has drained nobody yet.
    if selection.has_check("link.state"):
        met.update(
            id for id, each in enumerate(outages) if any(map(selection.has_node, unfold(each["nodes"])))
        )
    site_checks.note_unknown(sources, selection)
    document = sources.document(
        "overview",
        size=sum(map(selection.has_node, states)),
        filtered=selection.narrows,
        recent_days=options["recent_days"],
        caps=list(notices.caps(sources, selection, [f for f in lists["spared"] if f["action"] == "capped"])),
        pauses=notices.pauses(sources, selection),
        fences=notices.fences(sources, selection),
        fabric=notices.fabric(sources, selection),
        steps=notices.steps(sources, selection),
        mixed=list(mixed_versions(sources, selection)),
        fabric_reading=fabric_reading(sources, selection),
        events=[{"id": id, **event} for id, event in enumerate(events) if id in met],
        **chosen,
    )
    if sources.config.on_event and (stuck := sources.ask(backlog)):
        document["on_event"] = str(stuck)
    return cast(Overview, document)


def needs_attention(document: Overview) -> bool:
    """Whether --exit-code gives 1, in the default view and in that of nodes."""
    return bool(
        any(entry["owner"] for entry in document["nodes"])
        or document["caps"]
        or document["spared"]
        or "on_event" in document
        or any(fence["leftover"] for fence in document["fences"])
    )
