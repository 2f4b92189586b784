"""Brings the fleet's database up to date, if the caller may write it."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from itertools import islice
from typing import cast

from gate.model.errors import GateError
from gate.model.nodeset import fold, unfold
from gate.model.text import counted
from gate.policy.ownership import in_slurms_words, our_reason
from gate.report.documents import Entry, FarEnd
from gate.report.page import span
from gate.report.sources import Sources
from gate.store.fleet import open_database, outages
from gate.store.fleet.connection import may_write, wait_at_most
from gate.store.fleet.drains import note_drains
from gate.store.fleet.nodes import attempts

_BUSY_SECONDS = 2
_FRESH_SECONDS = 3600
_CAUSES_SHOWN = 3
_FAR_END_NODES = 4


def gated_nodes(sources: Sources) -> list[str]:
    """The nodes of the profiles, or all nodes where there is no profile."""
    profiles, known = sources.config.profiles.values(), sources.fleet.nodes
    nodes = [node for profile in profiles for node in unfold(profile.nodes)] if profiles else list(known)
    return [node for node in nodes if node in known or not known]


def one_wave(sources: Sources, nodes: list[str]) -> list[str]:
    """What can be fetched under a single deadline: all of the nodes, else the drained and those by a lost link."""
    most, states = sources.config.fleet["fanout"], sources.fleet.nodes
    if len(nodes) > most:
        known = (states[node] for node in nodes if node in states)
        nodes = [state.name for state in known if our_reason(state) or in_slurms_words(state)]
        down = (sources.ask(outages.worth_asking, sources.now - _FRESH_SECONDS) or set()).intersection(states)
        nodes += sorted(down.difference(nodes))[: max(most - len(nodes), 0)]
    return nodes if len(nodes) <= most else []


def _only_observed(sources: Sources, nodes: list[str]) -> bool:
    config = sources.config
    return any(config.profile_for(node) and not config.settings_for(node).enforcing for node in nodes)


def refresh(sources: Sources, nodes: list[str], hurry: bool) -> bool:
    """Fetches new records; false if this user cannot write the database. In a hurry it asks one wave, briefly."""
    path, config = sources.database_path, sources.config
    if not (sources.has_config and may_write(path)):
        return False
    if not (nodes or sources.fleet.nodes or os.path.exists(path)):
        return True  # an empty database would pass for the fleet's
    if hurry:
        nodes = one_wave(sources, nodes)
        # A glance from any host must not leave a database there, unless Slurm has nothing to show.
        if not os.path.exists(path) and not _only_observed(sources, nodes):
            return True
    try:
        with open_database(path, write=True) as database:
            if hurry:
                wait_at_most(database, _BUSY_SECONDS)
            if nodes and config.fleet["fetch"]:
                from gate.fleet.collect import fetch

                deadline = sources.options["refresh_deadline"] if hurry else None
                fetch(database, config, sources.setup, nodes, deadline)
            note_drains(database, sources.fleet.nodes, sources.now)
    except GateError as error:
        sources.unseen.append(f"fresh evidence: {error}")
    return True


def _named(nodes: list[str]) -> str:
    folded = fold(nodes) if len(nodes) <= 256 else ""
    return folded if 0 < len(folded) <= 60 else counted(len(nodes), "node")


def note_gaps(sources: Sources, nodes: Collection[str]) -> None:
    """Says of which nodes the database's evidence is missing or old."""
    if not sources.database:
        return
    last = sources.ask(attempts) or {}
    failed: dict[str, list[str]] = {}
    never, old = [], []
    for node in nodes:
        if node not in last:
            never.append(node)
        elif error := last[node].error:
            failed.setdefault(error.replace(node, "NODE"), []).append(node)
        elif sources.now - (last[node].fetched or 0) > _FRESH_SECONDS:
            old.append(node)
    causes = sorted(failed.items(), key=lambda each: -len(each[1]))
    for cause, names in causes[:_CAUSES_SHOWN]:
        why = last[names[0]].error if len(names) == 1 else cause
        sources.unseen.append(f"news of {_named(names)}: {why}")
    if others := [node for _, names in causes[_CAUSES_SHOWN:] for node in names]:
        sources.unseen.append(f"news of {_named(others)}: the last fetch failed")
    if never:
        sources.unseen.append(f"the journal of {_named(never)}: never fetched (see --refresh)")
    if old:
        oldest = min(last[node].fetched or 0 for node in old)
        sources.unseen.append(f"news of {_named(old)}: fetched up to {span(sources.now - oldest)} ago")


def ask_far_ends(sources: Sources, entries: list[Entry]) -> None:
    """Adds the switch port's live counters to each finding whose cable is known. Each node can take seconds."""
    from gate.fleet.cables import far_ends

    cabled = {each["node"]: own for each in entries if (own := [f for f in each["findings"] if f["cable"]])}
    if not (sources.database and sources.config.fleet["fetch"]) or len(cabled) > _FAR_END_NODES:
        return
    for node, findings in cabled.items():
        rails = dict.fromkeys(str(finding["rail"]) for finding in findings)
        ends = far_ends(sources.database, sources.config, sources.setup, node, rails)
        for finding in findings:
            end = ends.get(str(finding["rail"]))
            finding["far_end"] = cast(FarEnd, end._asdict()) if end else None
        silent = (f"{node} rail {rail}" for rail in rails if rail not in ends)
        sources.unseen += [f"the counters at the far end of {at}: no answer from the switch" for at in silent]


def with_far_ends(sources: Sources, entries: Iterable[Entry]) -> dict[str, Entry]:
    """By node, the entries that ask_far_ends may add to. It keeps no more of them than that needs."""
    if not sources.config.fleet["fetch"]:
        return {}
    cabled = (entry for entry in entries if any(finding["cable"] for finding in entry["findings"]))
    found = list(islice(cabled, _FAR_END_NODES + 1))
    ask_far_ends(sources, found)
    return {entry["node"]: entry for entry in found}
