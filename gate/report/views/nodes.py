"""The view of named nodes: findings, PCIe paths, history and repair."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import cast

from gate.model.catalogue import OFF_THE_BUS, needs_reset
from gate.model.finding import DRAINING, Finding
from gate.model.reason import decode
from gate.model.text import iso_time, name_order
from gate.policy.proof import LIFTING_DOWN
from gate.report.documents import Drain, Entry, Event, Fault, NodeFinding, Overview, SweepResult, Window
from gate.report.page import Row
from gate.report.selection import Selection
from gate.report.sources import Sources
from gate.report.views.entry import FAULT_KEYS, fault_fields, node_entry, repair_steps
from gate.report.views.fabric import concerning
from gate.report.views.job import port_figures
from gate.report.views.overview import overview
from gate.report.views.site_checks import with_site_checks
from gate.store.fleet import drains, outcomes
from gate.store.fleet.nodes import NodeStatus, PciePath
from gate.store.fleet.records import EPILOGS, EPILOGS_WITH_NEWS, USERS_EPILOGS, latest, with_id
from gate.store.fleet.sweeps import paths_of

LATEST = 5
_WIDEST_SET = 200  # characters; each node of an event repeats it


def _as_finding(fault: Fault) -> Finding:
    return Finding.from_json({key: dict(fault).get(key) for key in (*FAULT_KEYS, "cause")})


def _accounts(sources: Sources, entry: Entry, status: NodeStatus) -> Iterator[tuple[Finding, Row]]:
    """Each account of a fault, with who saw it, in which job and when. The fullest comes first."""
    if entry["record"]:
        for record in sources.ask(latest, entry["node"], with_id(entry["record"]), most=1) or ():
            seen = {"by": record["hook"], "job": record["job"], **sources.dated(record["time"])}
            yield from ((Finding.from_json(finding), seen) for finding in record["findings"])
    for fault in status.get("faults", ()):
        # The node learns only at its next hook that it was resumed.
        if entry["owner"] or not fault["acted"]:
            seen = {"by": fault["hook"], "job": fault["job"], **sources.dated(fault["since"])}
            yield Finding.from_json(fault["finding"]), seen
    if entry["check"]:
        by = (reason := decode(entry["reason"])) and reason.fields.get("by")
        seen = {"by": by, "job": entry["job"], "since": entry["since"], "age": entry["age"]}
        yield _as_finding(entry)._replace(severity="fail"), seen
    for finding in status["check"]["findings"] if status else ():
        yield Finding.from_json(finding), {"by": "check", "job": None, **sources.dated(status["fetched"])}


def _identity(finding: Finding) -> tuple[str | None, ...]:
    """A reason leaves out a hop that is the device itself."""
    port = str(finding.port or 1)
    return finding.check, finding.device or finding.name, finding.hop or finding.device, port


def _findings(sources: Sources, entry: Entry, status: NodeStatus, watched: list[Fault]) -> list[NodeFinding]:
    accounts = list(_accounts(sources, entry, status))
    for fault in (fault for fault in watched if fault["check"] and not fault["gone"]):
        is_doubt = "by" in fault
        finding = _as_finding(fault)._replace(severity="warn" if is_doubt else "fail", suspect=is_doubt)
        accounts.append((finding, {key: fault.get(key) for key in ("by", "job", "since", "age")}))
    last_check = status["check"]["findings"] if status else []
    present = {_identity(Finding.from_json(each)) for each in last_check}
    findings: dict[object, NodeFinding] = {}
    for finding, seen in accounts:
        fields = {**finding.as_json(), **fault_fields(sources, entry["node"], finding), **seen}
        identity = _identity(finding)
        findings.setdefault(identity, cast(NodeFinding, {**fields, "present": identity in present}))
    return [finding for finding in findings.values() if finding["severity"] != "info"]


def _paths(status: NodeStatus, findings: list[NodeFinding]) -> list[PciePath]:
    """A hop is bad for a fault that is open, even if the link has since trained again."""
    bad: dict[str | None, list[str]] = {}
    for finding in findings:
        if finding["check"].startswith("pcie."):
            bad.setdefault(finding["hop"] or finding["device"], []).append(finding["check"])
    return [
        {**path, "hops": [{**hop, "faults": sorted({*bad.get(hop["address"], ())})} for hop in path["hops"]]}
        for path in status.get("paths", ())
    ]


def _drains(sources: Sources, node: str, most: int) -> Iterator[Drain]:
    for id, check, reason, since, ended in islice(sources.ask(drains.of_node, node) or (), most):
        until, seconds = iso_time(ended) if ended else None, round((ended or sources.now) - since)
        yield Drain(id=id, check=check, reason=reason, since=iso_time(since), ended=until, seconds=seconds)


def _windows(sources: Sources, node: str, most: int) -> Iterator[Window]:
    """Users' latest, and the latest that led to something, which routine jobs must not push out of sight."""
    found = {
        record["time"]: record
        for kind in (USERS_EPILOGS if most <= LATEST else EPILOGS, EPILOGS_WITH_NEWS)
        for record in islice(sources.latest(node, kind, most=most), most)
    }
    for time in sorted(found, key=lambda time: (time > sources.horizon, -time)):
        record = found[time]
        if window := record["window"]:
            ports = [port_figures(port) for port in window["ports"]]
            yield {
                "job": record["job"],
                "time": iso_time(time),
                "seconds": window["seconds"],
                "missing": window["missing"],
                "traffic": sum(port["traffic"] or 0 for port in ports),
                "errors": sum(port["errors"] for port in ports),
                "retries": sum(port["retries"] for port in ports),
                "verdict": record["verdict"],
                "checks": sorted({f["check"] for f in record["findings"] if f["severity"] != "info"}),
            }


def _sweeps(sources: Sources, node: str, most: int) -> Iterator[SweepResult]:
    for _, sweep, time, result, why in sources.ask(outcomes.latest, node, most) or ():
        swept = SweepResult(sweep=sweep, result=result, why=why, time=iso_time(time), rails=[], paths=[])
        if result not in ("passed", "resumed"):
            swept["paths"] = [each for each in sources.ask(paths_of, sweep) or () if node in each["nodes"]]
        rows = sources.ask(outcomes.doubted_rails, node, sweep) or []
        for rail, _, _, verdict, value, expected in sorted(rows, key=lambda row: name_order(row.rail)):
            swept["rails"].append({"rail": rail, "verdict": verdict, "value": value, "expected": expected})
        yield swept


def _repair(entry: Entry, findings: list[NodeFinding], event: Event | None) -> list[str]:
    node, is_down, steps = entry["node"], (entry["state"] or "").startswith("down"), []
    if event and "ended" not in event:
        others = event["nodes"] if len(event["nodes"]) <= _WIDEST_SET else f"{event['count']} nodes"
        steps.append(f"Check the {event['cause']} first: {others} met this fault together")
    if (entry["obstacle"] and not is_down) or "remedy" in entry:
        steps.append(str(entry["next"]))
    draining = [finding for finding in findings if finding["severity"] in DRAINING]
    for finding in draining or findings:
        steps += [step.replace("NODE", node) for step in repair_steps(finding)]
    if entry["held"]:
        steps.append(f"Let the sweep have it again: gate-sweep release {node}")
    if entry["owner"] == "gate" and is_down:
        steps.append(f"Slurm has it DOWN; {LIFTING_DOWN}")
    if draining or entry["owner"] == "gate":
        resumes = ", which resumes it on a pass" if entry["owner"] == "gate" else ""
        xids = {finding["observed"] for finding in draining if needs_reset(finding["check"])}
        reset = " (after a reset without a reboot, add --after-reset)" if xids else ""
        if OFF_THE_BUS in xids:
            reset = f" (no reset cures {OFF_THE_BUS}, so --after-reset does not count)"
        steps.append(f"Test it{resumes}: gate-sweep --nodes {node}{reset}")
        steps.append(f"For the vendor: gate-report {node} --bundle {node}.tar.gz")
    return list(dict.fromkeys(steps))


def in_service(context: Overview) -> list[Fault]:
    """The faults of the nodes that are not drained."""
    return [*context["spared"], *context["observed"], *context["suspects"]]


def _in_full(sources: Sources, entry: Entry, watched: list[Fault], event: Event | None, most: int) -> Entry:
    node = entry["node"]
    status = with_site_checks(sources, node, sources.status(node))
    findings, check = _findings(sources, entry, status, watched), status.get("check")
    return {
        **entry,
        "checked": {"verdict": check["verdict"], **sources.timed(status["fetched"])} if check else None,
        "findings": findings,
        "unknown": check["unknown"] if check else [],
        "paths": _paths(status, findings),
        "drains": list(_drains(sources, node, most)),
        "windows": list(_windows(sources, node, most)),
        "sweeps": list(_sweeps(sources, node, most)),
        "repair": _repair(entry, findings, event),
    }


class FullEntries:
    """Each node's entry with its findings, history and repair. context is an overview that has them.

    An entry takes some 50 kB, so each is made only when it is reached. That needs the database open.
    """

    def __init__(self, sources: Sources, context: Overview, nodes: list[str], everything: bool) -> None:
        self._sources, self._most = sources, sys.maxsize if everything else LATEST
        self._watched: dict[str, list[Fault]] = defaultdict(list)
        for fault in in_service(context):
            self._watched[fault["node"]].append(fault)
        self._events: dict[int | None, Event] = {event["id"]: event for event in context["events"]}
        self._fabric = reading["findings"] if (reading := context.get("fabric_reading")) else []
        drained = {entry["node"]: entry for entry in context["nodes"]}
        self.brief: list[Entry] = [
            drained.get(node) or {**node_entry(sources, node), "event": None} for node in nodes
        ]
        self.kept: dict[str, Entry] = {}  # by node: those that the caller has added to
        self._unseen = context["unseen"]

    def _entry(self, brief: Entry) -> Entry:
        sources, node = self._sources, brief["node"]
        watched = self._watched.get(node, [])
        event = next(filter(None, (self._events.get(each["event"]) for each in (brief, *watched))), None)
        entry = _in_full(sources, brief, watched, event, self._most)
        return {**entry, "fabric": concerning(sources, self._fabric, [node])}

    def __len__(self) -> int:
        return len(self.brief)

    def __iter__(self) -> Iterator[Entry]:
        yield from (self.kept.get(brief["node"]) or self._entry(brief) for brief in self.brief)
        self._unseen[:] = self._sources.all_unseen()  # the database may have failed on the way


def named_nodes(sources: Sources, selection: Selection, everything: bool) -> tuple[Overview, FullEntries]:
    """The view with its entries in brief, and the same entries in full."""
    context = overview(sources, selection)
    nodes = list(selection.nodes or ())
    if selection._replace(nodes=None).narrows:
        matching = {fault["node"] for fault in (*context["nodes"], *in_service(context))}
        if selection.checks and (reading := context["fabric_reading"]):
            matching.update(node for each in reading["findings"] for node in each["nodes"] or nodes)
        nodes = [node for node in nodes if node in matching]
    entries = FullEntries(sources, context, nodes, everything)
    return {**context, "view": "nodes", "nodes": entries.brief}, entries


def nodes_view(sources: Sources, selection: Selection, everything: bool) -> Overview:
    view, entries = named_nodes(sources, selection, everything)
    return {**view, "nodes": list(entries)}
