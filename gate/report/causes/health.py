"""What the health checks found on a job's nodes while it ran, or had found before and not seen go."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf

from gate.model.catalogue import SITE_PREFIX, describe
from gate.model.finding import DRAINING, Finding
from gate.model.record import Record
from gate.model.text import iso_time
from gate.report.causes.network import IN_THE_NODE, is_told
from gate.report.causes.records import Evidence, JobRun, LikelyCause, LookedAt, NotSeen, Weight
from gate.report.job_documents import PortCell
from gate.report.page import minute
from gate.report.sources import Sources
from gate.store.fleet import drains, nodes, records

_WHAT = "the health checks' records"
_HEALTH_CHECKS = records.of_hooks("healthcheck")
_HARDWARE = (*IN_THE_NODE, "link.")
# A version is a cause only where the nodes differ, and a stale profile slows nothing.
_HARMLESS = ("version.", "profile.")
_ACTED = {"drained": "drained the node for it", "observed": "would have drained the node for it"}


def _findings(record: Record) -> list[Finding]:
    found = (each for each in record["findings"] if each["severity"] != "info")
    return [Finding.from_json(each) for each in found if not each["check"].startswith(_HARMLESS)]


def _fault(finding: Finding) -> str:
    """A job's findings have no port."""
    return finding._replace(port=None).key


def _standing(before: Record, during: list[Record], boot: str | None) -> list[Finding]:
    """A health check records only what is new, so its last record before the job holds until the next."""
    if before["action"] in ("drained", "held") or (boot and before["boot"] != boot):
        return []  # somebody has seen to the node since
    found = [
        each
        for each in _findings(before)
        if each.check.startswith(_HARDWARE) and not describe(each.check).is_event
    ]
    if not during:
        return found
    again = {each.key for each in _findings(during[0])}
    return [each for each in found if each.key in again]


def _cause(run: JobRun, record: Record, finding: Finding, earlier: bool) -> LikelyCause:
    node, check = record["node"], finding.check
    in_network = check.startswith(("link.", "roce."))
    draining, hardware = finding.severity in DRAINING, check.startswith(_HARDWARE)
    weight = Weight.STRONG if draining and hardware else Weight.LIKELY
    weight = weight if draining or (hardware and not earlier) else Weight.POSSIBLE
    acted = _ACTED.get(record["action"], "found it") if draining else "found it"
    when = f"at {minute(iso_time(record['time']))} UTC, {'before' if earlier else 'during'} the job"
    cause = LikelyCause(
        "link" if in_network else "node",
        weight,
        [node],
        f"{'This link' if in_network else 'Inside the node'}: {node} {finding.line()}. "
        f"The health check {acted} {when}.",
        _WHAT,
        f"{finding.repair[0]}.",
        f"The health check found {check} on {{nodes}}.",
        [PortCell(node=node, rail=finding.rail, name=finding.name)],
    )
    return cause if check.startswith((SITE_PREFIX, "host.")) else run.tempered(cause, in_network)


def _unrecorded_drains(sources: Sources, node: str, start: float, end: float) -> Iterator[LikelyCause]:
    """Of a node that could not be fetched from, Slurm's reason is all that is known."""
    for drain in sources.ask(drains.of_node, node) or ():
        if start < drain.since <= end and not any(sources.latest(node, records.with_id(drain.id), most=1)):
            when, action = minute(iso_time(drain.since)), f"{describe(drain.check).action}."
            text = f"The gate drained {node} for {drain.check} at {when} UTC, during the job."
            folded = f"The gate drained {{nodes}} for {drain.check} during the job."
            yield LikelyCause(
                "node", Weight.LIKELY, [node], text, "the drain's reason in Slurm", action, folded
            )


def causes(sources: Sources, run: JobRun) -> Iterator[Evidence]:
    if not run.start:
        yield NotSeen(_WHAT, "neither the journals nor Slurm say when the job ran")
        return
    ends, fetches = {each["node"]: each for each in run.records}, sources.ask(nodes.attempts) or {}
    told = {(each["node"], _fault(Finding.from_json(each))) for each in run.findings if is_told(each)}
    went_down = {(cell["node"], cell["rail"]) for cell in run.cells if cell["links_lost"]}
    for node in run.nodes:
        # The node's own times, where there are any, are proof against its clock.
        window, last = run.windows.get(node), ends.get(node)
        start = (window and window["start"]) or run.start
        end = inf if run.running else last["time"] if last else run.end or inf
        during = list(sources.ask(records.latest, node, _HEALTH_CHECKS, start, end) or ())[::-1]
        if during or last or (node in fetches and (fetches[node].fetched or 0) > min(end, run.end or start)):
            yield LookedAt(_WHAT, [node])
        else:
            yield NotSeen(_WHAT, "nothing has been fetched since the job", [node])
        yield from _unrecorded_drains(sources, node, start, end)
        found: dict[str, tuple[Record, Finding, bool]] = {}
        for before in sources.ask(records.latest, node, _HEALTH_CHECKS, -inf, start, 1) or ():
            found = {f.key: (before, f, True) for f in _standing(before, during, last and last["boot"])}
        for record in during:
            for finding in _findings(record):
                known = found.get(finding.key)
                if not known or (finding.severity in DRAINING and known[1].severity not in DRAINING):
                    found[finding.key] = record, finding, False
        logged = {each["kind"] for each in window["log"]} if window else set()
        for record, finding, earlier in found.values():
            lost = finding.check == "link.state" and (node, finding.rail) in went_down
            if not (lost or (node, _fault(finding)) in told or finding.observed in logged):
                yield _cause(run, record, finding, earlier)
