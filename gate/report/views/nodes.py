"""The view of named nodes: findings, PCIe paths, history and repair."""

from __future__ import annotations

import json
from collections.abc import Iterator

from gate.model.finding import DRAINING, Finding
from gate.model.reason import decode
from gate.model.text import iso_time, name_order
from gate.policy.proof import LIFTING_DOWN
from gate.report.page import Document
from gate.report.selection import Selection
from gate.report.sources import Sources
from gate.report.views.entry import FAULT_KEYS, fault_fields, node_entry, repair_steps
from gate.report.views.job import port_figures
from gate.report.views.overview import overview

LATEST = 5
_ALL = -1  # as SQLite's LIMIT


def _sightings(sources: Sources, entry: Document, status: Document) -> Iterator[tuple[Finding, Document]]:
    """The fullest account of a fault comes first."""
    if entry["record"]:
        query = "SELECT body FROM records WHERE node = ? AND id = ? ORDER BY time DESC"
        for row in sources.rows(query, entry["node"], entry["record"])[:1]:
            record = json.loads(row["body"])
            seen = {"by": record["hook"], "job": record["job"], **sources.dated(record["time"])}
            yield from ((Finding.from_json(finding), seen) for finding in record["findings"])
    for fault in status.get("faults", ()):
        # The node learns only at its next hook that it was resumed.
        if entry["owner"] or not fault["acted"]:
            seen = {"by": fault["hook"], "job": fault["job"], **sources.dated(fault["since"])}
            yield Finding.from_json(fault["finding"]), seen
    if entry["check"]:
        reason = decode(entry["reason"])
        seen = {
            "by": reason and reason.fields.get("by"),
            **{key: entry[key] for key in ("job", "since", "age")},
        }
        yield Finding(**{key: entry[key] for key in FAULT_KEYS}, severity="fail"), seen
    for finding in status["check"]["findings"] if status else ():
        yield Finding.from_json(finding), {"by": "check", "job": None, **sources.dated(status["fetched"])}


def _identity(finding: Finding) -> tuple[str | None, ...]:
    """A reason leaves out a hop that is the device itself."""
    port = str(finding.port or 1)
    return finding.check, finding.device or finding.name, finding.hop or finding.device, port


def _findings(sources: Sources, entry: Document, status: Document, watched: list[Document]) -> list[Document]:
    sightings = list(_sightings(sources, entry, status))
    for fault in (fault for fault in watched if fault["check"] and not fault["gone"]):
        finding = Finding(**{key: fault[key] for key in FAULT_KEYS})
        finding = finding._replace(severity="warn" if "by" in fault else "fail", suspect="by" in fault)
        sightings.append((finding, {key: fault.get(key) for key in ("by", "job", "since", "age")}))
    present = (
        {_identity(Finding.from_json(each)) for each in status["check"]["findings"]} if status else set()
    )
    findings: dict[object, Document] = {}
    for finding, seen in sightings:
        fields = {**finding.as_json(), **fault_fields(sources, entry["node"], finding), **seen}
        findings.setdefault(_identity(finding), {**fields, "present": _identity(finding) in present})
    return [finding for finding in findings.values() if finding["severity"] != "info"]


def _paths(status: Document, findings: list[Document]) -> list[Document]:
    """A hop is bad for a fault that is open, even if the link has since trained again."""
    bad: dict[str, list[str]] = {}
    for finding in findings:
        if finding["check"].startswith("pcie."):
            bad.setdefault(finding["hop"] or finding["device"], []).append(finding["check"])
    return [
        {**path, "hops": [{**hop, "faults": sorted({*bad.get(hop["address"], ())})} for hop in path["hops"]]}
        for path in status.get("paths", ())
    ]


def _drains(sources: Sources, node: str, most: int) -> list[Document]:
    return [
        {
            **{key: row[key] for key in ("id", "check", "reason")},
            "since": iso_time(row["since"]),
            "ended": row["ended"] and iso_time(row["ended"]),
            "seconds": round((row["ended"] or sources.now) - row["since"]),
        }
        for row in sources.rows("SELECT * FROM drains WHERE node = ? ORDER BY since DESC LIMIT ?", node, most)
    ]


def _windows(sources: Sources, node: str, most: int) -> Iterator[Document]:
    """The latest, and the latest that led to something, which routine jobs must not push out of sight."""
    query = (
        "SELECT time, body FROM records WHERE node = ? AND hook = 'epilog' AND {} ORDER BY time DESC LIMIT ?"
    )
    bodies = {
        row["time"]: row["body"]
        for condition in ("1", "(suspect OR action != 'none')")
        for row in sources.rows(query.format(condition), node, most)
    }
    for time in sorted(bodies, reverse=True):
        record = json.loads(bodies[time])
        if window := record["window"]:
            ports = [port_figures(port) for port in window["ports"]]
            yield {
                "job": record["job"],
                "time": iso_time(time),
                **{key: window[key] for key in ("seconds", "missing")},
                **{key: sum(port[key] or 0 for port in ports) for key in ("traffic", "errors", "retries")},
                "verdict": record["verdict"],
                "checks": sorted(
                    {each["check"] for each in record["findings"] if each["severity"] != "info"}
                ),
            }


def _sweeps(sources: Sources, node: str, most: int) -> Iterator[Document]:
    """The + keeps SQLite from going through the whole sweep by its index."""
    doubted = "SELECT rail, verdict, value, expected FROM rails WHERE node = ? AND +sweep = ? AND verdict != 'proven'"
    for row in sources.rows("SELECT * FROM outcomes WHERE node = ? ORDER BY sweep DESC LIMIT ?", node, most):
        rails = sorted(
            map(dict, sources.rows(doubted, node, row["sweep"])), key=lambda r: name_order(r["rail"])
        )
        yield {
            **{key: row[key] for key in ("sweep", "result", "why")},
            "time": iso_time(row["time"]),
            "rails": rails,
        }


def _repair(entry: Document, findings: list[Document], event: Document | None) -> list[str]:
    node, steps = entry["node"], []
    if event:
        steps.append(f"Check the {event['cause']} first: {event['nodes']} met this fault together")
    if entry["obstacle"] and not entry["state"].startswith("down"):
        steps.append(entry["next"])
    draining = [finding for finding in findings if finding["severity"] in DRAINING]
    for finding in draining or findings:
        steps += [step.replace("NODE", node) for step in repair_steps(finding)]
    if entry["held"]:
        steps.append(f"Let the sweep have it again: gate-sweep release {node}")
    if entry["owner"] == "gate" and entry["state"].startswith("down"):
        steps.append(f"Slurm has it DOWN; {LIFTING_DOWN}")
    if draining or entry["owner"] == "gate":
        resumes = ", which resumes it on a pass" if entry["owner"] == "gate" else ""
        xid = any(finding["check"] == "gpu.xid" for finding in draining)
        reset = " (after a reset without a reboot, add --after-reset)" * xid
        steps.append(f"Test it{resumes}: gate-sweep --nodes {node}{reset}")
        steps.append(f"For the vendor: gate-report {node} --bundle {node}.tar.gz")
    return list(dict.fromkeys(steps))


def in_full(
    sources: Sources, context: Document, nodes: list[str], everything: bool = False
) -> list[Document]:
    """context is the overview, with at least these nodes."""
    watched: dict[str, list[Document]] = {}
    for fault in (*context["spared"], *context["observed"], *context["suspects"]):
        watched.setdefault(fault["node"], []).append(fault)
    drained = {entry["node"]: entry for entry in context["nodes"]}
    events = {event["id"]: event for event in context["events"]}
    most, entries = _ALL if everything else LATEST, []
    for node in nodes:
        entry, status = (
            drained.get(node) or {**node_entry(sources, node), "event": None},
            sources.status(node),
        )
        findings = _findings(sources, entry, status, watched.get(node, []))
        event = next(
            filter(None, (events.get(each["event"]) for each in (entry, *watched.get(node, ())))), None
        )
        entries.append(
            {
                **entry,
                "checked": {"verdict": status["check"]["verdict"], **sources.dated(status["fetched"], "time")}
                if status
                else None,
                "findings": findings,
                "unknown": status["check"]["unknown"] if status else [],
                "paths": _paths(status, findings),
                "drains": _drains(sources, node, most),
                "windows": list(_windows(sources, node, most)),
                "sweeps": list(_sweeps(sources, node, most)),
                "repair": _repair(entry, findings, event),
            }
        )
    return entries


def nodes_view(sources: Sources, selection: Selection, everything: bool) -> Document:
    context = overview(sources, selection)
    nodes = list(selection.nodes or ())
    if selection._replace(nodes=None).narrows:
        kinds = ("nodes", "spared", "observed", "suspects")
        matching = {fault["node"] for kind in kinds for fault in context[kind]}
        nodes = [node for node in nodes if node in matching]
    return {**context, "view": "nodes", "nodes": in_full(sources, context, nodes, everything)}
